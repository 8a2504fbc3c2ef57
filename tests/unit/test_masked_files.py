"""Artifacts are copied without their secrets, also those in archives."""

import base64
import bz2
import gzip
import html
import io
import json
import lzma
import random
import sys
import tarfile
import zipfile
import zlib
from urllib.parse import quote

import brotli
import pypdf
import pytest

from dockerlanes.secrets.masking import embedded, files
from dockerlanes.secrets.masking.masker import Masker

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

KEY = "mk_Qx7Lr2Vw9Zt4Bn6Hs1Jd8Fg3Kp5Yc0"
TEXT = f"Authorization: {KEY}\n".encode()
MASKED = b"Authorization: ***\n"
IMAGE = b"\x89PNG\r\n\x1a\n\0\0\0\rtest postgres" + random.Random(1).randbytes(2000)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def unzipped(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def pdf(text):
    """A page as browsers write it: compressed, and with numbers that only the font maps to characters."""
    name, table = pypdf.generic.NameObject, pypdf.generic.DictionaryObject

    def stream(data):
        (content := pypdf.generic.DecodedStreamObject()).set_data(data)
        return content.flate_encode()

    glyphs = stream(b"1 beginbfrange\n<00> <5e> <0020>\nendbfrange")
    font = table({name("/Subtype"): name("/Type1"), name("/ToUnicode"): glyphs})
    page = (writer := pypdf.PdfWriter()).add_blank_page(200, 200)
    page[name("/Resources")] = table({name("/Font"): table({name("/F"): font})})
    page.replace_contents(stream(b"BT /F 9 Tf <%s> Tj ET" % bytes(each - 32 for each in text).hex().encode()))
    writer.write(file := io.BytesIO())
    return file.getvalue()


def untarred(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {info.name: archive.extractfile(info).read() for info in archive}


@pytest.fixture
def copied(tmp_path):
    """The copy's content, or the reason why there is none."""

    def copied(content, secrets=(KEY,), **options):
        source, target = tmp_path / "source", tmp_path / "target"
        source.write_bytes(content)
        reason = files.copy_masked(source, target, Masker(secrets), **options)
        assert target.exists() != bool(reason)
        return reason or target.read_bytes()

    return copied


@pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd])
def test_compressed_text_is_masked(copied, codec):
    assert codec.decompress(copied(codec.compress(TEXT))) == MASKED


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [(zipped, unzipped), (tarred, untarred), (lambda members: zipped(members, zipfile.ZIP_BZIP2), unzipped)],
)
def test_an_archive_keeps_all_but_its_secrets(copied, pack, unpack):
    nested = gzip.compress(tarred({"in.zip": zipped({"log": TEXT})}))
    members = {"log": TEXT, "shot.png": IMAGE, "state.db": IMAGE + TEXT, f"{KEY}.txt": b"", "more": nested}
    kept = unpack(copied(pack(members)))
    assert unzipped(untarred(kept.pop("more"))["in.zip"]) == {"log": MASKED}
    assert b"holds a secret" in kept.pop("state.db.withheld.txt")
    assert kept == {"log": MASKED, "shot.png": IMAGE, "***.txt": b""}


@pytest.mark.parametrize(
    "content",
    [
        IMAGE + TEXT,
        IMAGE + KEY.encode("utf-16-le"),
        bytes(files._CHUNK - 20) + TEXT,
        b"%PDF-1.7\n" + TEXT,
        gzip.compress(IMAGE + TEXT),
        zipped({"a": IMAGE, "log": TEXT})[:-30],
        pdf(TEXT.strip()),
        zlib.compress(TEXT * 9),
        lzma.compress(TEXT, lzma.FORMAT_ALONE),
        brotli.compress(TEXT * 9),
        brotli.compress(random.Random(2).randbytes(20_000).hex().encode() + TEXT, quality=4),
        brotli.compress(b"." * (3 << 20) + TEXT, quality=4),
    ],
    ids=[
        "binary",
        "wide",
        "across-chunks",
        "damaged-pdf",
        "compressed-binary",
        "zip-without-index",
        "pdf",
        "zlib",
        "lzma",
        "brotli",
        "long-brotli",
        "dense-brotli",
    ],
)
def test_any_other_file_with_a_secret_is_withheld(copied, content):
    assert "holds a secret" in copied(content)


def test_a_compressed_log_that_was_cut_short_is_masked_as_far_as_it_goes(copied):
    assert gzip.decompress(copied(gzip.compress(TEXT)[:-8])) == MASKED


@pytest.mark.parametrize(
    "content",
    [
        IMAGE,
        zipped({"test.png": IMAGE}),
        zipped({"a": IMAGE})[:-30],
        gzip.compress(tarred({"a": IMAGE}))[:-99],
        zstd.compress(IMAGE)[:9] + IMAGE,
        pdf(b"a test of postgres"),
    ],
    ids=["image", "zip", "damaged-zip", "damaged-tgz", "damaged-zstd", "pdf"],
)
def test_a_binary_file_is_kept_byte_for_byte_despite_a_common_password(copied, content):
    assert copied(content, [KEY, "test", "postgres", "1"]) == content


@pytest.mark.parametrize("before", [0, embedded._BLOCK - 31, embedded._BLOCK - 29, embedded._BLOCK - 28])
def test_an_archive_in_a_page_is_masked_and_still_opens(copied, before):
    shot = random.Random(4).randbytes(embedded._BLOCK)
    contents = [zipped({"report.json": TEXT, "shot.png": shot}), gzip.compress(b"clean"), pdf(TEXT.strip())]
    links = [b"data:application/zip;base64," + base64.b64encode(each) for each in contents]
    page = copied(b'"'.join([b" " * before, *links, b"</script>"])).split(b'"')
    assert unzipped(base64.b64decode(page[1].partition(b",")[2], validate=True)) == {
        "report.json": MASKED,
        "shot.png": shot,
    }
    assert page[2:] == [links[1], b"data:application/zip;base64,***", b"</script>"]


def test_a_compression_without_a_reader_is_kept_only_from_a_lane_without_secrets(copied):
    packed = b"7z\xbc\xaf\x27\x1c" + IMAGE
    deflate64 = zipped({"log": TEXT}).replace(b"\0\0\x08\0", b"\0\0\x09\0")
    assert "7z cannot be searched" in copied(packed)
    assert "zip method 9 cannot be searched" in copied(deflate64)
    assert untarred(copied(tarred({"a.7z": packed, "log": b"ok"}))).keys() == {"a.7z.withheld.txt", "log"}
    assert copied(packed, had_secrets=False) == copied(packed, []) == packed


def test_a_secret_is_found_in_one_encoding_on_top_of_another(copied):
    secret = 'p<4"s&w/rd+\\é?>>>'
    encodings = [
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: quote(text, safe=""),
        html.escape,
        json.dumps,
    ]
    for inner in encodings:
        for outer in encodings:
            for lead in ("", "a", "ab"):
                assert b"***" in copied(outer(lead + inner(f"{lead}:{secret}\n")).encode(), [secret])


def test_damage_anywhere_in_an_archive_raises_nothing_and_shows_no_secret(copied):
    rng = random.Random(3)
    for original in (zipped({"a": TEXT}), zipped({"a": TEXT}, zipfile.ZIP_BZIP2), tarred({"a": TEXT})[:1024]):
        for _ in range(40):
            damaged = bytearray(original)
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
            result = copied(bytes(damaged))
            assert isinstance(result, str) or KEY.encode() not in result


def test_an_archive_that_unpacks_without_end_is_withheld(copied, monkeypatch):
    monkeypatch.setattr(files, "_UNPACKED_BYTES", 1 << 20)
    assert "unpacks to more" in copied(gzip.compress(bytes(4 << 20)))
    nested = b""
    for _ in range(10):
        nested = gzip.compress(nested)
    assert "nested too deeply" in copied(nested)
