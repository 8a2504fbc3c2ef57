"""Recognises archives and compressed files, and reads and rewrites them member by member."""

import bz2
import copy
import gzip
import io
import lzma
import re
import shutil
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import IO, Any, NamedTuple

from dockerlanes.secrets.masking import compression
from dockerlanes.secrets.masking.compression import ArchiveError, Inflated, Members

# Gives a member's masked content, or the reason why it is withheld.
MaskMember = Callable[[IO[bytes]], AbstractContextManager[IO[bytes] | str]]
MaskName = Callable[[str], str]
_Opener = Callable[[IO[bytes], str], Any]


class UnknownCompressionError(Exception):
    """There is no reader for a file's compression, which the message names."""


HEAD_BYTES = 8000
_WITHHELD_SUFFIX = ".withheld.txt"
_ZIP_MEMBER = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<8xH16xHH")
_BLOCK = 1 << 16
_MAX_TAR_HEADER_BYTES = 1 << 20
# What the standard library raises for a damaged or encrypted archive.
ARCHIVE_ERRORS = (
    *(ArchiveError, zipfile.BadZipFile, gzip.BadGzipFile, tarfile.TarError, lzma.LZMAError, zlib.error),
    *(struct.error, EOFError, RuntimeError, ValueError, OverflowError),
)


class Format(NamedTuple):
    members: Callable[[IO[bytes]], Members]
    # None where it is only read.
    rewrite: Callable[[IO[bytes], IO[bytes], MaskMember, MaskName], None] | None = None


def format_of(head: bytes) -> Format | None:
    """Recognise an archive by its first HEAD_BYTES, whatever its name."""
    if head.startswith(_ZIP_MEMBER):
        return Format(_zip_members, _rewrite_zip)
    if head[257:263] in (b"ustar\0", b"ustar "):
        return Format(_tar_members, _rewrite_tar)
    for magic, opener in _COMPRESSORS.items():
        if re.match(magic, head):
            return Format(partial(_compressed_members, opener), partial(_recompress, opener))
    for magic, name in _UNREADABLE.items():
        if head.startswith(magic):
            return Format(partial(_refuse, name))
    if head.startswith(b"%PDF-"):
        return Format(compression.pdf_members)
    if head.startswith(b"]\0\0"):
        return Format(partial(_compressed_members, lzma.LZMAFile))
    if compression.is_zlib(head):
        return Format(compression.zlib_members)
    if compression.is_brotli(head, is_whole=len(head) < HEAD_BYTES):
        return Format(compression.brotli_members)
    return None


def _refuse(name: str, file: IO[bytes]) -> Members:
    raise UnknownCompressionError(name)


class _Bzip2File(bz2.BZ2File):
    def read1(self, size: int = -1) -> bytes:
        """Read, and tell corrupt data from a full disk: bz2 raises a plain OSError for both."""
        try:
            return super().read1(size)
        except OSError as error:
            raise (error if error.errno else ArchiveError()) from None


_COMPRESSORS: dict[bytes, _Opener] = {
    rb"\x1f\x8b\x08": lambda file, mode: gzip.GzipFile("", mode, 6, file),
    rb"BZh[1-9]1AY&SY": _Bzip2File,  # type: ignore[dict-item]
    rb"\xfd7zXZ\x00": lambda file, mode: lzma.LZMAFile(file, mode, preset=1 if mode == "wb" else None),  # noqa: SIM115
    # pzstd begins with a frame that readers skip.
    rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18": compression.open_zstd,
}
_UNREADABLE = {
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x04\x22\x4d\x18": "LZ4",
    b"\x1f\x9d\x90": "LZW",
    b"LZIP\x01": "lzip",
    b"\x89LZO\0": "LZO",
    b"\xff\x06\0\0sNaPpY": "Snappy",
}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


def _compressed_members(opener: _Opener, file: IO[bytes]) -> Members:
    with opener(file, "rb") as content:
        yield content


def _recompress(opener: _Opener, file: IO[bytes], target: IO[bytes], mask: MaskMember, _: MaskName) -> None:
    with opener(file, "rb") as content, mask(content) as masked, opener(target, "wb") as packed:
        if isinstance(masked, str):
            raise ArchiveError(masked)
        shutil.copyfileobj(masked, packed)


def _notice(reason: str) -> IO[bytes]:
    return io.BytesIO(f"dockerlanes left out this file: {reason}\n".encode())


def _size(file: IO[bytes]) -> int:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    return size


class _BoundedTarInfo(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_BoundedTarInfo":
        """Reject a huge long name or extended header, which tarfile would read into memory."""
        info = super().frombuf(buf, encoding, errors)
        if info.type in b"LKxgX" and info.size > _MAX_TAR_HEADER_BYTES:
            raise tarfile.InvalidHeaderError  # type: ignore[attr-defined]
        return info


def _open_tar(file: IO[bytes]) -> tarfile.TarFile:
    # Members can follow an end-of-archive block or a damaged header.
    return tarfile.TarFile(fileobj=file, ignore_zeros=True, tarinfo=_BoundedTarInfo)


def _tar_members(file: IO[bytes]) -> Members:
    with _open_tar(file) as tar:
        for info in tar:
            yield (tar.extractfile(info) if info.isfile() else None) or io.BytesIO()


def _rewrite_tar(file: IO[bytes], target: IO[bytes], mask: MaskMember, mask_name: MaskName) -> None:
    with _open_tar(file) as tar, tarfile.TarFile(fileobj=target, mode="w") as packed:
        for info in tar:
            new = copy.copy(info)
            new.pax_headers = {}
            for field in ("name", "linkname", "uname", "gname"):
                setattr(new, field, mask_name(getattr(info, field)))
            if not info.isfile() or not (content := tar.extractfile(info)):
                new.size = 0
                packed.addfile(new)
                continue
            with mask(content) as masked:
                new.name += _WITHHELD_SUFFIX if isinstance(masked, str) else ""
                body = _notice(masked) if isinstance(masked, str) else masked
                new.type, new.size = tarfile.REGTYPE, _size(body)
                packed.addfile(new, body)


def _open_zipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    if info.header_offset < 0:
        raise ArchiveError
    # The lowest flag marks an encrypted member, which shows nothing.
    if info.compress_type not in _ZIP_METHODS and not info.flag_bits & 1:
        raise UnknownCompressionError(f"zip method {info.compress_type}")
    if info.compress_type != zipfile.ZIP_BZIP2:
        return archive.open(info)
    # zipfile would unpack gigabytes of bzip2 in one read, so take the packed bytes and unpack them here.
    packed = copy.copy(info)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, info.compress_size
    del packed.CRC
    return _Bzip2File(archive.open(packed))


def _zip_members(file: IO[bytes]) -> Members:
    with suppress(*ARCHIVE_ERRORS), zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            with _open_zipped(archive, info) as content:
                yield content
        return
    yield from _members_without_index(file)


def _members_without_index(file: IO[bytes]) -> Members:
    """Find a zip's members without its index, which a lane that was killed has not written."""
    offset = 0
    while file.seek(offset) >= 0 and len(block := file.read(_BLOCK + 3)) > 3:
        for found in re.finditer(_ZIP_MEMBER, block):
            file.seek(offset + found.start())
            method, name_size, extra_size = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
            file.seek(name_size + extra_size, io.SEEK_CUR)
            if method == zipfile.ZIP_DEFLATED:
                yield Inflated(file)  # type: ignore[misc]
        offset += _BLOCK


def _rewrite_zip(file: IO[bytes], target: IO[bytes], mask: MaskMember, mask_name: MaskName) -> None:
    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(target, "w") as packed:
        for info in archive.infolist():
            with _open_zipped(archive, info) as content, mask(content) as masked:
                name = mask_name(info.filename) + (_WITHHELD_SUFFIX if isinstance(masked, str) else "")
                body = _notice(masked) if isinstance(masked, str) else masked
                new = zipfile.ZipInfo(name, info.date_time)
                new.compress_type, new.external_attr = info.compress_type, info.external_attr
                new.create_system, new.file_size = info.create_system, _size(body)
                with packed.open(new, "w") as member:
                    shutil.copyfileobj(body, member)
