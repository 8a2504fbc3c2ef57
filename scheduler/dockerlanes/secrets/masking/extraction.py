"""Picks the secrets out of a variable, a URL, a connection string or a credentials file."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

_MIN_PART = 6
_MIN_UNDECLARED = 8

_SECRET_VARIABLE = re.compile(
    r"(TOKEN|SECRET|PASS(WORD|WD|PHRASE)|_PASS|_PWD|CREDENTIAL|(API|ACCESS|PRIVATE|SECRET)_?KEY)S?(_?\d+)?$",
    re.I,
)
# These names are as often no secret, so the value decides.
_AMBIGUOUS_VARIABLE = re.compile(
    r"(?!.*(PUBLIC|PUBLISHABLE|CACHE)).*(_(KEY|PAT|AUTH)|(TOKEN|SECRET|PASSWORD|API_KEY)_(?!.*(ID|NAME|ARN)$).+)",
    re.I,
)
_WORD = re.compile(r"[A-Za-z][a-z]{,11}|[A-Z]{,12}")
_SETTING = re.compile(r"disabled|required|optional|undefined", re.I)
_SECRET_KEY = re.compile(
    r"(token|secret|pass(word|wd|phrase)?|pwd|key|auth(orization)?|credential|cookie|sig(nature)?)s?$", re.I
)
_ASSIGNMENT = re.compile(r"(?:export\s+)?(\S+?)[\"']?\s*[=:]\s*(.+)")
# A password may hold an unescaped @, or a / if it does not start like a port. Go's DSNs have no scheme.
_URL_PASSWORD = re.compile(
    r"://[^/\s:@]*:([^/\s]+|(?!\d+/)[^\s@,\"]+)@|^[^\s:@/]+:(?!//)(\S+)@(?:tcp|unix)\("
)
# Git hosts and Sentry take a token in place of the user's name. A database's user is only a name.
_URL_USER = re.compile(r"https?://([\w-]+)(?::(?:x-oauth-basic)?)?@")
_PAIR = re.compile(r"""(?:^|[\s;&?,])([\w.-]+) ?= ?(?:'([^']*)'|"([^"]*)"|\{([^}]*)\}|([^\s;&]+))""")
_NETRC_PASSWORD = re.compile(r"(?:^|\s)password\s+([^\s=:]\S*)")
_PATH = r"[~.]*(/Users)?(/[a-z\d_.-]+)+"
_ORDINARY = re.compile(rf"[a-z+]+://.*|[^@]+@[\w-]+\.[\w.-]+|\d{{4}}-\d\d-\d\d[T\d:.+Z-]*|{_PATH}|\[.*\]")
# Defaults that stand in programs and data files whether or not anyone uses them as a password.
_COMMON = re.compile(
    r".{,4}|[a-z]{5}|\d{5}|test(ing|user|pass)|pass(word|wd)|secret|postgres(ql)?|mariadb|mongodb|rabbitmq|elastic"
    r"|(minio)?admin|keycloak|grafana|change(me|it)|example|default|docker|develop(ment)?|local(host|stack)|1234567?8?9?",
    re.I,
)


def is_common(secret: str) -> bool:
    """Tell whether a secret is so common or short that a binary file could hold it by chance."""
    return bool(_COMMON.fullmatch(secret.removeprefix(":").removesuffix("@")))


def variable_secrets(name: str, value: str) -> list[str]:
    """List what is plainly secret in a variable that nobody declared to be one."""
    value = value.strip()
    if value[:1] in "{[":
        found = list(_json_secrets("", _json_document(value), named_only=True))
    else:
        found = list(_connection_secrets(value))
    if "WEBHOOK" in name.upper() and value.startswith("https://"):
        found += _address_tokens(value)
    named = _SECRET_VARIABLE.search(name) or (
        _AMBIGUOUS_VARIABLE.fullmatch(name) and _is_token(value) and _is_mixed(value)
    )
    # MAX_TOKENS is a count, and GOOGLE_APPLICATION_CREDENTIALS names a file.
    is_count = value.isdigit() and name.upper().endswith("TOKENS")
    if named and not (is_count or _SETTING.fullmatch(value) or _is_path(value)):
        found.append(value)
    return [each for each in found if len(each) >= (_MIN_UNDECLARED if _may_be_text(each) else _MIN_PART)]


def _may_be_text(value: str) -> bool:
    """Tell whether a short value is a word, a stock password or a round number, which ordinary output holds too."""
    return bool(_WORD.fullmatch(value) or re.fullmatch(r"\d+00", value)) or is_common(value)


def environment_secrets(environ: Mapping[str, str]) -> list[str]:
    return [each for name, value in environ.items() for each in variable_secrets(name, value)]


def configured_secrets(
    variables: Iterable[tuple[str | None, str | None]], *, words: bool = False
) -> list[str]:
    """List the secrets among a project's own settings, which hold made-up passwords too.

    A stock password is none: masking `postgres` would ruin the logs. Nor, without `words`, is one such as `wordpress`.
    """
    found = (each for name, value in variables if name and value for each in variable_secrets(name, value))
    return [each for each in found if not is_common(each) and (words or not _WORD.fullmatch(each))]


def _is_path(value: str) -> bool:
    """Tell whether a value is a file's path, and not a base64 key that starts with a slash."""
    return bool(
        re.fullmatch(rf"{_PATH}|(~|\.\.?)/\S+|/\S+\.\w+", value)
        or ("/" in value and os.access(value, os.F_OK))
    )


def secret_parts(secret: str) -> set[str]:
    """Return the parts of a secret that a program may print alone, and the parts of those."""
    parts = {part.strip() for part in _direct_parts(secret)} - {secret, ""}
    return parts.union(*(secret_parts(part) for part in parts if len(part) < len(secret)))


def _direct_parts(secret: str) -> Iterator[str]:
    if "\n" in secret or _json_document(secret):
        yield from _text_secrets(secret)
        return
    for part in _connection_secrets(secret):
        if len(part) >= _MIN_PART:
            yield part
        elif f":{part}@" in secret:
            # By itself, a password such as `app` is an ordinary word.
            yield f":{part}@"
    if "://" in secret:
        yield from _address_tokens(secret)
    elif last := re.fullmatch(r"(?:(?:Bearer|Basic|Token) |[\w.@-]+:)(\S{8,})", secret, re.I):
        yield last[1]
    elif "," in secret:
        yield from (key for key in re.split(r", ?", secret) if _is_token(key) and "=" not in key.rstrip("="))
    elif len(secret) >= 16:
        with suppress(ValueError):
            decoded = base64.b64decode(secret, validate=True).decode("ascii")
            if "".join(decoded.split()).isprintable():
                yield decoded


def _address_tokens(url: str) -> Iterator[str]:
    """Yield a token that stands as the user's name, or in the path or query of a webhook."""
    address = re.sub(r"(://(?:[^/]*@)?)[^/?]*", r"\1", url)
    return (word for word in re.split(r"[/:@?&=#;]", address) if _is_token(word) and _is_mixed(word))


def _connection_secrets(text: str) -> Iterator[str]:
    """Yield the password or token of a URL, and the secret values among key=value pairs."""
    found = ["".join(groups) for groups in _URL_PASSWORD.findall(text)]
    found += [user for user in _URL_USER.findall(text) if _is_token(user) and _is_mixed(user)]
    pairs = ((key, "".join(values)) for key, *values in _PAIR.findall(text))
    found += [value for key, value in pairs if _SECRET_KEY.search(key) and not _is_path(value)]
    # Between semicolons, a value may hold spaces.
    found += re.findall(r";\s*(?:password|pwd)=([^;'\"{]+)", text, re.I)
    return (form for each in found for form in {each, unquote(each)})


def document_secrets(content: bytes) -> Iterator[str]:
    """Yield the token-like values of a JSON, dotenv, INI, YAML or netrc file, or of a bare token."""
    return _text_secrets(content.decode(json.detect_encoding(content), errors="replace").strip())


def _text_secrets(text: str) -> Iterator[str]:
    if document := _json_document(text):
        yield from _json_secrets("", document)
    elif re.fullmatch(r"[^\s=]+=*", text):
        yield text.strip("\"'")
        yield from _connection_secrets(text)
    else:
        for line in text.splitlines():
            yield from _line_secrets(line.strip())


def _json_document(text: str) -> object:
    try:
        return json.loads(text) if text.startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None


def _json_secrets(key: str, value: object, *, named_only: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _json_secrets(name, item, named_only=named_only)
    elif isinstance(value, list):
        for item in value:
            yield from _json_secrets(key, item, named_only=named_only)
    elif isinstance(value, str) and (not named_only or _SECRET_VARIABLE.search(key)):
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
    if _SECRET_KEY.search(key) and len(value) >= _MIN_PART:
        yield value
    yield from (each for each in _connection_secrets(value) if len(each) >= _MIN_PART)
    for word in value.split():
        word = word.strip("\"',")
        if _is_token(word):
            yield word


def _is_token(word: str) -> bool:
    return len(word) >= (16 if _is_mixed(word) else 24) and not _ORDINARY.fullmatch(word)


def _is_mixed(word: str) -> bool:
    return bool(re.search(r"\d", word) and re.search(r"[A-Za-z]", word))
