"""Loads dotenv files as Compose reads them. No message quotes one, since it holds secrets."""

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from functools import cache
from io import StringIO
from pathlib import Path

from dockerlanes.util.errors import InputError

_BLANK = re.compile(r"(?:\s+|#.*)*+")
_STATEMENT = re.compile(
    r"""(?:export[ \t]+)?(?P<key>[\w.\[\]-]+)[ \t]*
    (?:=[ \t]*+(?:'(?P<single>(?:\\[\s\S]|[^'\\])*+)'|"(?P<double>(?:\\[\s\S]|[^"\\])*+)"|(?P<bare>(?!['"]).*)))?
    [ \t]*(?:\#.*)?$""",
    re.VERBOSE | re.MULTILINE,
)
_LOOSE_PAIR = re.compile(r"""(?m)\b(\w+)[ \t]*=[ \t]*["']?(.*?)["']?\r?$""")
_ESCAPE = re.compile(r"""\\([abfnrtv$"\\]|0[0-3][0-7]{2})""")
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}
_REFERENCE = re.compile(
    r"\$(?:\$|(?P<bare>[A-Za-z_]\w*)|\{(?:(?P<name>[A-Za-z_]\w*)(?P<operator>:?[-+?]|\}))?)", re.A
)
_LITERAL_HINT = "for a plain $, put the value in single quotes"


def load_env_file(*paths: Path) -> None:
    """Add the files' variables to the environment, unless set already. A later file overrides an earlier one."""
    values: dict[str, str] = {}
    for path in paths:
        _read(path, values)
    os.environ.update({name: value for name, value in values.items() if name not in os.environ})


def dotenv_pairs(path: Path) -> list[tuple[str, str | None]]:
    """List what can be read of a dotenv file that is another program's, with no variable expanded."""
    # A pipe, as password managers put there, would block.
    if not (os.access(path, os.R_OK) and path.is_file()):
        return []
    from dotenv.parser import parse_stream

    pairs: list[tuple[str, str | None]] = []
    for each in parse_stream(StringIO(path.read_text("utf-8-sig", "replace"))):
        if each.key:
            pairs.append((each.key, each.value))
        elif each.error:
            # As with a missing quote. Compose's error would show the value.
            pairs += _LOOSE_PAIR.findall(each.original.string)
    return pairs


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig")


# A pipe can be read only once, and `watch` loads the files again.
_piped_text = cache(_text)


def _read(path: Path, values: dict[str, str]) -> None:
    try:
        # Lanes get the file's own bytes, whatever the locale.
        content = os.fsdecode((_text if path.is_file() else _piped_text)(path).encode())
    except OSError as error:
        raise InputError(f"--env-file: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"--env-file: {path} is not UTF-8 text; save it as UTF-8") from None
    position = 0
    while (blank := _BLANK.match(content, position)) and (position := blank.end()) < len(content):
        try:
            if not (statement := _STATEMENT.match(content, position)):
                raise ValueError("is not KEY=value")
            if (value := _value(statement, ChainMap(os.environ, values))) is not None:
                if "\0" in value:
                    raise ValueError("is not KEY=value")
                values[statement["key"]] = value
        except ValueError as problem:
            line = content.count("\n", 0, position) + 1
            raise InputError(f"--env-file: line {line} of {path} {problem}") from None
        position = statement.end()


def _value(statement: re.Match[str], known: Mapping[str, str]) -> str | None:
    if statement["single"] is not None:
        return statement["single"].replace("\\'", "'")
    if statement["double"] is not None:
        text = _ESCAPE.sub(lambda each: _ESCAPED.get(each[1]) or chr(int(each[1], 8)), statement["double"])
        return _expand(text, known)
    if statement["bare"] is not None:
        # Compose takes the comment in `KEY= # note` for the value, which a shell does not, and nobody means.
        written = statement[0].partition("=")[2]
        return _expand(re.split(r"[ \t]#", written)[0].strip(), known)
    return None


def _expand(text: str, known: Mapping[str, str]) -> str:
    """Replace $$, $NAME, ${NAME} and forms such as ${NAME:-default}."""
    parts, position = [], 0
    while found := _REFERENCE.search(text, position):
        parts.append(text[position : found.start()])
        position = found.end()
        if found[0] == "$$":
            parts.append("$")
        elif found["bare"]:
            # Compose would warn and drop it, but it is more likely the rest of a password.
            if found["bare"] not in known:
                raise ValueError(f"has a $ before a variable that is not set; {_LITERAL_HINT}")
            parts.append(known[found["bare"]])
        elif found["operator"] == "}":
            parts.append(known.get(found["name"], ""))
        else:
            end = _closing_brace(text, position) if found["name"] else None
            if end is None:
                raise ValueError(f"has a ${{ that is no variable; {_LITERAL_HINT}")
            parts.append(_apply(found["operator"], known.get(found["name"]), text[position:end], known))
            position = end + 1
    return "".join(parts) + text[position:]


def _closing_brace(text: str, start: int) -> int | None:
    depth = 1
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if not depth:
            return index
    return None


def _apply(operator: str, value: str | None, other: str, known: Mapping[str, str]) -> str:
    is_set = bool(value) if operator.startswith(":") else value is not None
    if operator.endswith("+"):
        return _expand(other, known) if is_set else ""
    if not is_set and operator.endswith("?"):
        raise ValueError("requires a variable that is not set")
    return (value or "") if is_set else _expand(other, known)
