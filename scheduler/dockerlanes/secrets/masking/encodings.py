"""Lists the forms that a secret can take in output: reformatted, escaped, encoded or truncated."""

import base64
import html
import json
import re
from collections.abc import Callable, Iterator
from urllib.parse import quote_from_bytes

# Anything shorter would match ordinary output.
MIN_ENCODED_BYTES = 4
MIN_LINE_BYTES = 8
PIECE_BYTES = 12
# For each offset in a group of base64: how many characters hold bits of what comes before.
_MIXED = (0, 2, 3)
# A hex dump of a longer key is found only without offsets between its lines.
_MAX_HEX_DUMPED = 128
# Two encodings multiply the forms. A longer secret is still found by its parts, its lines and its pieces.
_MAX_ENCODED_TWICE = 256

# What Python, JavaScript and Go leave unescaped in a path, a query or a whole URL.
_URL_SAFE = ("", "/", "*", "!*'()", "$&+=:@", "!#$&'()*+,/:;=?@", "!#$%&'()*+,/:;=?@[]")
# A URL, a document, a connection string or a PEM header. Most of such a text is no secret.
_STRUCTURED = re.compile(r"://|^[{\[].*[\"']|^-----|\w=.*[; &]\w[\w ]*=|@tcp\(", re.DOTALL)


def to_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def literal_forms(secret: str) -> set[bytes]:
    """Return the whole secret in each layout, escaping and hex spelling, and each of its longer lines."""
    lines = re.split(r"\r?\n", secret)
    # A terminal turns LF into CRLF, and an unquoted shell variable turns it into a space.
    texts = {secret, secret.replace("\n", "\r\n"), "\n".join(lines), " ".join(secret.split())}
    if not (secret.isascii() and secret.isalnum()):
        texts.update(form for text in {secret, "\n".join(lines)} for form in _escaped(text))
    if len(lines) > 1:
        texts.update(
            line for line in map(str.strip, lines) if len(line) >= MIN_LINE_BYTES and line[:5] != "-----"
        )
    if len(raw := to_bytes(secret)) >= MIN_ENCODED_BYTES:
        texts.update(form for digits in (raw.hex(), raw.hex(":")) for form in (digits, digits.upper()))
    # An ASCII one is found in UTF-16 by dropping the NULs.
    codecs = () if secret.isascii() else ("utf-16-le", "utf-16-be")
    return {*map(to_bytes, texts), *(secret.encode(codec, "replace") for codec in codecs)}


def base64_forms(secret: str) -> Iterator[bytes]:
    """Yield the secret in both base64 alphabets, for each of the three offsets at which it can start."""
    raw = to_bytes(secret)
    if len(raw) < MIN_ENCODED_BYTES:
        return
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        for offset, mixed in enumerate(_MIXED):
            padded = bytes(offset) + raw
            yield _base64_core(encode, raw, offset)
            for ended in (encode(padded + end)[mixed:] for end in (b"", b"\n")):
                yield from (ended, ended.rstrip(b"="))


def twice_encoded_forms(secret: str) -> set[bytes]:
    """Return the secret in one common encoding on top of another, such as base64 in a URL or JSON in HTML."""
    if not MIN_LINE_BYTES <= len(to_bytes(secret)) <= _MAX_ENCODED_TWICE:
        return set()
    once = {*_common_encodings(secret)} - {secret}
    return {to_bytes(form) for text in once for form in _common_encodings(text) if form != text}


def _common_encodings(text: str) -> Iterator[str]:
    raw = to_bytes(text)
    yield from (quote_from_bytes(raw, ""), json.dumps(text)[1:-1], html.escape(text))
    yield html.escape(text, quote=False)
    for offset in range(3):
        yield _base64_core(base64.b64encode, raw, offset).decode()


def _base64_core(encode: Callable[[bytes], bytes], raw: bytes, offset: int) -> bytes:
    """Encode without the characters at either end, which also depend on the secret's neighbours."""
    return encode(bytes(offset) + raw)[_MIXED[offset] : (offset + len(raw)) * 8 // 6]


def pieces(secret: str) -> Iterator[bytes]:
    """Yield every run of 12 bytes of a key, plain and in hex, so that it is found however a program cuts it."""
    lines = secret.splitlines()
    for line in map(str.strip, lines):
        if _STRUCTURED.search(line) or (len(lines) > 1 and " " in line):
            continue
        raw = to_bytes(line)
        # An ellipsis tells that a shorter start was cut too, as in pytest's summary.
        for size in range(MIN_LINE_BYTES, min(PIECE_BYTES, len(raw))):
            yield from (raw[:size] + ellipsis.encode() for ellipsis in ("...", "…"))
        for start in range(len(raw) - PIECE_BYTES + 1):
            piece = raw[start : start + PIECE_BYTES]
            # A run of zeros or dashes is ordinary output.
            if len(set(piece)) > 2:
                yield piece
                if len(secret) <= _MAX_HEX_DUMPED:
                    yield from (piece.hex().encode(), piece.hex().upper().encode())


def _escaped(text: str) -> Iterator[str]:
    for safe in _URL_SAFE:
        url = quote_from_bytes(to_bytes(text), safe)
        for form in (url, url.replace("%20", "+")):
            for variant in (form, form.replace("~", "%7E")):
                yield variant
                yield re.sub(r"%[0-9A-F]{2}", lambda escape: escape[0].lower(), variant)
    for ascii_only in (True, False):
        quoted = json.dumps(text, ensure_ascii=ascii_only)[1:-1]
        yield quoted
        yield quoted.replace("/", r"\/")
        yield re.sub(r"[<>&]", lambda char: f"\\u{ord(char[0]):04x}", quoted)
        yield re.sub(r"[<>&'+]", lambda char: f"\\u{ord(char[0]):04X}", quoted)
        yield json.dumps(quoted, ensure_ascii=ascii_only)[1:-1]
    yield from (repr(text)[1:-1], ascii(text)[1:-1], repr(to_bytes(text))[2:-1])
    # As pytest writes a parameter in a test's name.
    yield text.encode("unicode_escape").decode()
    yield text.replace("'", r"'\''")
    # As `printf %q` quotes in bash, and in zsh.
    for special in (r"""[] !"$&'()*,;<>?[\\^`{|}]""", r"""[] "#$&'()*;<>?[\\^`{|}]"""):
        yield re.sub(special, r"\\\g<0>", text)
    for unsafe in (r"[+]", r"[/]", r"[/=]", r"[^\w .-]"):
        for reference in ("&#{};", "&#x{:X};", "&#x{:x};"):
            yield text.translate(
                {ord(char): reference.format(ord(char)) for char in re.findall(unsafe, text)}
            )
    for closer in (">", "&gt;"):
        markup = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", closer)
        for double in ('"', "&quot;", "&#34;"):
            for single in ("'", "&apos;", "&#39;", "&#039;", "&#x27;"):
                form = markup.replace('"', double).replace("'", single)
                yield from (form.replace("\n", newline) for newline in ("\n", "&#10;", "&#xA;"))
