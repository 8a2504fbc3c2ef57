"""The forms in which a secret turns up in output, and the secrets in a credentials file."""

import base64
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote

# Anything shorter would match ordinary output.
MIN_BASE64_BYTES = 4
MIN_LINE_BYTES = 8

# What Python, JavaScript and Go leave unescaped in a path, a query or a whole URL.
_URL_SAFE = ("", "/", "*", "!*'()", "$&+=:@", "!#$&'()*+,/:;=?@", "!#$%&'()*+,/:;=?@[]")


class Family(NamedTuple):
    """Spellings that all contain `anchor`, so that one search rules them all out."""

    anchor: bytes
    spellings: frozenset[bytes]


def to_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="replace")


def literal_families(secret: str) -> Iterator[Family]:
    lines = re.split(r"\r?\n", secret)
    # A terminal turns LF into CRLF, and an unquoted shell variable turns it into a space.
    layouts = {secret, secret.replace("\n", "\r\n"), "\n".join(lines), " ".join(secret.split())}
    escaped = {form for text in (secret, "\n".join(lines)) for form in _escaped(text)}
    anchor = max(re.findall(rb"[A-Za-z0-9]+", to_bytes(secret)), key=len, default=b"")
    yield Family(anchor, frozenset(map(to_bytes, layouts | escaped)))
    if not secret.isascii():
        # An ASCII one is found in UTF-16 by dropping the NULs.
        for wide in (secret.encode(codec, "replace") for codec in ("utf-16-le", "utf-16-be")):
            yield Family(wide, frozenset({wide}))
    if len(lines) > 1:
        for line in (to_bytes(line.strip()) for line in lines):
            if len(line) >= MIN_LINE_BYTES:
                yield Family(line, frozenset({line}))


def base64_families(secret: str) -> Iterator[Family]:
    """One family for each of the three places in a base64 group at which the secret can start."""
    raw = to_bytes(secret)
    if len(raw) < MIN_BASE64_BYTES:
        return
    for offset, mixed in enumerate((0, 2, 3)):
        padded = bytes(offset) + raw
        # The characters at either end also depend on the secret's neighbours.
        core = base64.b64encode(padded)[mixed : len(padded) * 8 // 6]
        ended = [base64.b64encode(padded + end)[mixed:] for end in (b"", b"\n")]
        yield Family(core, frozenset({core, *ended, *(form.rstrip(b"=") for form in ended)}))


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
    yield repr(text)[1:-1]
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


_SECRET_VARIABLE = re.compile(
    r"(TOKEN|SECRET|PASS(WORD|WD|PHRASE)|CREDENTIAL|(API|ACCESS|PRIVATE|SECRET)_?KEY)S?$", re.I
)
_SECRET_KEY = re.compile(r"(token|secret|pass(word|wd|phrase)?|key|auth|credential|cookie)s?$", re.I)
_ASSIGNMENT = re.compile(r"(?:export\s+)?(\S+?)[\"']?\s*[=:]\s*(.+)")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_NETRC_PASSWORD = re.compile(r"(?:^|\s)password\s+([^\s=:]\S*)")
_ORDINARY = re.compile(
    r"[a-z+]+://.*|[^@]+@[\w-]+\.[\w.-]+|\d{4}-\d\d-\d\d[T\d:.+Z-]*|[~.]*(/Users)?(/[a-z\d_.-]+)+|\[.*\]"
)


def url_passwords(text: str) -> list[str]:
    return [form for password in _URL_PASSWORD.findall(text) for form in (password, unquote(password))]


def variable_secrets(name: str, value: str) -> list[str]:
    """What is plainly secret in a variable that nobody declared to be one."""
    whole = [value] if _SECRET_VARIABLE.search(name) else []
    return [each for each in whole + url_passwords(value) if len(each) >= MIN_LINE_BYTES]


def document_secrets(content: bytes) -> Iterator[str]:
    """The token-like values of a JSON, dotenv, INI, YAML or netrc file, or of a bare token."""
    text = content.decode(json.detect_encoding(content), errors="replace").strip()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict | list):
        yield from _json_secrets("", document)
    elif re.fullmatch(r"[^\s=]+=*", text):
        yield text.strip("\"'")
        yield from url_passwords(text)
    else:
        for line in text.splitlines():
            yield from _line_secrets(line.strip())


def _json_secrets(key: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _json_secrets(name, item)
    elif isinstance(value, list):
        for item in value:
            yield from _json_secrets(key, item)
    elif isinstance(value, str):
        yield from _value_secrets(key, value)


def _line_secrets(line: str) -> Iterator[str]:
    assignment = _ASSIGNMENT.fullmatch(line)
    if not line.startswith(("#", ";")):
        yield from _NETRC_PASSWORD.findall(line)
    if assignment and assignment[2].strip("=") and not assignment[2].startswith("//"):
        quoted = re.match(r"""(["'])(.*?)\1""", assignment[2])
        yield from _value_secrets(assignment[1], quoted[2] if quoted else assignment[2].partition(" #")[0])
    else:
        yield from _value_secrets("", line)


def _value_secrets(key: str, value: str) -> Iterator[str]:
    if _SECRET_KEY.search(key) and len(value) >= 6:
        yield value
    yield from url_passwords(value)
    for word in value.split():
        word = word.strip("\"',")
        random = re.search(r"\d", word) and re.search(r"[A-Za-z]", word)
        if len(word) >= (16 if random else 24) and not _ORDINARY.fullmatch(word):
            yield word
