import base64
import html
import json
import random
import textwrap
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape

import pytest

from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.util.text import plain

SECRET = "sk-Canary/7f3+a9 <&\"'>~é??>>>0123456789"
PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nab\n-----END KEY-----\n"


def streamed(masker, chunks):
    stream = masker.stream()
    return b"".join(map(stream.feed, chunks)) + stream.flush()


def masked_at_every_cut(masker, data):
    whole = streamed(masker, [data])
    assert streamed(masker, [data[i : i + 1] for i in range(len(data))]) == whole
    for cut in range(len(data)):
        assert streamed(masker, [data[:cut], data[cut:]]) == whole
    return whole


@pytest.mark.parametrize(
    "form",
    [
        SECRET,
        quote(SECRET),
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        "sk-Canary%2f7f3%2ba9%20%3c%26%22%27%3e~%c3%a9%3f%3f%3e%3e%3e0123456789",
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1].replace("/", "\\/"),
        html.escape(SECRET),
        escape(SECRET),
        base64.b64encode(SECRET.encode()).decode(),
        base64.b64encode(SECRET.encode() + b"\n").decode(),
        base64.urlsafe_b64encode(SECRET.encode()).decode().rstrip("="),
    ],
)
def test_each_form_is_masked_wherever_the_stream_is_cut(form):
    assert masked_at_every_cut(Masker([SECRET]), f"a {form} z\n".encode()) == b"a *** z\n"


@pytest.mark.parametrize(("width", "newline"), [(64, "\n"), (76, "\r\n")])
@pytest.mark.parametrize("lead", [1, 2, 3, 44, 46, 47, 56])
def test_base64_is_masked_at_any_alignment_and_across_wrapped_lines(width, newline, lead):
    secret = SECRET * 2
    encoded = base64.b64encode(b"u" * lead + secret.encode() + b"@host").decode()
    data = (newline.join(textwrap.wrap(encoded, width)) + newline).encode()
    before, after = b"".join(masked_at_every_cut(Masker([secret]), data).split()).split(b"***")
    assert len(before) <= lead * 4 // 3 + 1
    assert len(after) <= 10


@pytest.mark.parametrize("newline", ["\n", "\r\n", " ", "\\n"])
def test_a_secret_of_several_lines_is_masked_whole(newline):
    data = f"<{PEM.strip().replace(chr(10), newline)}>".encode()
    assert masked_at_every_cut(Masker([PEM]), data) == b"<***>"


def test_its_substantial_lines_are_masked_alone():
    assert Masker([PEM]).text("1: MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n2: ab") == "1: ***\n2: ab"


def test_padding_is_no_part_of_a_secret_and_blank_values_are_no_secrets():
    assert Masker([" hunter2\r\n"]).text("is hunter2.") == "is ***."
    assert not Masker(["", " \n"])


def test_a_very_short_secret_is_masked_only_in_plain_form():
    assert Masker(["ab"]).text("ab YWI=") == "*** YWI="


def test_overlapping_secrets_leave_no_piece_however_they_are_cut():
    rng = random.Random(6)
    for _ in range(150):
        secrets = ["".join(rng.choices("ab", k=rng.randint(2, 9))) for _ in range(3)]
        text = "".join(rng.choices("aaabbb.", k=60))
        hidden = {
            index
            for secret in secrets
            for start in range(len(text))
            if text.startswith(secret, start)
            for index in range(start, start + len(secret))
        }
        masker, step = Masker(secrets), rng.randint(1, 9)
        result = streamed(masker, [text[i : i + step].encode() for i in range(0, 60, step)]).decode()
        assert result == masker.text(text)
        assert result.replace("*", "") == "".join(c for i, c in enumerate(text) if i not in hidden)


def test_only_a_possible_beginning_is_held_back():
    stream = Masker([SECRET]).stream()
    for line in (b"all tests\n", b"abc\r\n", b"prompt> "):
        assert stream.feed(line) == line
    assert stream.feed(b"key sk-Can") == b"key "
    assert stream.feed(b"dle\n") == b"sk-Candle\n"


def test_an_endless_secret_is_not_held_in_memory():
    stream = Masker(["aaaa"]).stream()
    assert b"".join(stream.feed(b"a" * 1000) for _ in range(5)) == b"***"
    assert stream.flush() == b""


def test_an_open_stream_learns_a_new_secret():
    masker = Masker()
    stream = masker.stream()
    assert stream.feed(b"late-secret ") == b"late-secret "
    masker.add("late-secret")
    assert stream.feed(b"late-secret\n") == b"***\n"


def test_a_secret_that_is_not_utf8_is_masked():
    assert streamed(Masker(["key\udcff1"]), [b"\0key\xff1\xfe"]) == b"\0***\xfe"


TOKEN = "Zx81kQp0Lm42Vb7nRt55"


@pytest.mark.parametrize(
    "document",
    [
        json.dumps(
            {
                "type": "authorized_user",
                "token_type": "Bearer",
                "token_uri": "https://oauth2.example.com/token",
                "at": "2026-01-02T03:04:05Z",
                "accounts": [{"refresh": TOKEN, "password": "sesame"}],
            }
        ).encode("utf-8-sig"),
        f"[default]\r\ntype = authorized_user\r\nid = {TOKEN}\r\npassword = sesame\r\n".encode("utf-16"),
        f"export A='Bearer {TOKEN}' # note\nURL=postgres://me:sesame@db/x\n".encode(),
        f"machine example.com login {TOKEN} password sesame\n".encode(),
    ],
)
def test_a_credentials_file_gives_its_tokens_and_not_its_words(document):
    masker = Masker()
    masker.add_document(document)
    words = "authorized_user Bearer default https://oauth2.example.com/token 2026-01-02T03:04:05Z"
    assert masker.text(f"{TOKEN} sesame {words}") == f"*** *** {words}"


def test_a_bare_token_file_is_a_secret():
    masker = Masker()
    masker.add_document(b"plainword==\n")
    assert masker.text("plainword==") == "***"


KEY = "sk-canary-7f3a91c04be2"


@pytest.mark.parametrize(
    "unseen",
    ["\x1b[01;31m\x1b[K", "\x1b]8;;http://x\x1b\\", "\x1b(B", "\0", "\x08\x7f", "\x85", "\u202e", "\uffff"],
)
def test_what_the_display_strips_cannot_hide_a_secret(unseen):
    encoded = base64.b64encode(KEY.encode()).decode()
    for form in (KEY, encoded):
        for cut in (1, 9, len(KEY) - 1):
            text = f"a {form[:cut]}{unseen}{form[cut:]} z\n"
            assert plain(text) == f"a {form} z\n"
            assert masked_at_every_cut(Masker([KEY]), text.encode()) == b"a *** z\n"


def test_a_secret_inside_an_escape_is_masked():
    link = f"\x1b]8;;http://x/?key={KEY}\x07docs\x1b]8;;\x07\n"
    assert masked_at_every_cut(Masker([KEY]), link.encode()) == link.replace(KEY, "***").encode()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\x1b[0m\r\n\x1b[1m"])
def test_a_wrapped_secret_shows_at_most_a_short_beginning(newline):
    for width in range(1, len(KEY)):
        data = (newline.join(textwrap.wrap(KEY, width, break_on_hyphens=False)) + "\n").encode()
        assert streamed(Masker([KEY]), [data]) == b"***\n"
        shown = plain(streamed(Masker([KEY]), data.splitlines(keepends=True)).decode()).replace("\n", "")
        assert shown == (KEY[: 7 // width * width] if width < 8 else "") + "***"


def test_endless_escapes_after_a_beginning_are_not_held_in_memory():
    stream = Masker([KEY]).stream()
    passed_on = stream.feed(b"sk-canary") + b"".join(stream.feed(b"\x1b[K" * 10_000) for _ in range(5))
    assert passed_on.startswith(b"sk-canary")
    assert len(stream.flush()) < 20_000


def test_hundreds_of_secrets_are_found_at_any_offset():
    rng = random.Random(6)
    secrets = [f"k-{rng.getrandbits(64):x}"[: rng.randint(7, 18)] for _ in range(300)]
    masker = Masker()
    for secret in secrets:
        masker.add(secret)
    for number, secret in enumerate(secrets):
        lead = "." * (number % 5)
        assert masker.text(lead + secret) == f"{lead}***"
        assert masker.text(lead + base64.b64encode(secret.encode()).decode()) == f"{lead}***"


def test_backslash_quoting_and_utf_16_are_masked():
    masker = Masker(["hunter2!canary$99", "clé-secrète"])
    assert masker.text(r"hunter2\!canary\$99") == "***"
    stream = masker.stream()
    assert stream.feed("clé-secrète".encode("utf-16-le")) + stream.flush() == b"***\0"
