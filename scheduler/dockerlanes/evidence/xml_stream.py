"""Parses an XML file of any size in bounded memory, repairing what test runners commonly get wrong."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NoReturn, Protocol
from xml.parsers import expat

from dockerlanes.util.errors import SetupError

# Far more than is ever shown, so that a secret in the part that is shown is still whole when it is masked.
MAX_TEXT_LENGTH = 64 * 1024
CHUNK_BYTES = 256 * 1024

_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,80}encoding=["']([\w-]+)""")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Any & but those that begin one of XML's five entities or a common, valid reference.
_AMPERSAND = re.compile(
    r"&(?!(?:lt|gt|amp|quot|apos|#10|#3[49]|#x0?[9AD]);)(?:#(\d{1,8}|x[\da-fA-F]{1,8});)?"
)
_OPEN_ATTRIBUTE = re.compile(r"""<\w(?:[^"'>]++|"[^"]*+"|'[^']*+')*+["']""")
_OPEN_TOKEN = re.compile(r"(?:&[#\w]*|<[!\[CDAT]*|\]\]?|)\Z")


class ReportError(SetupError):
    """A report cannot be read. The message continues a sentence that starts with the report's name."""


class Handler(Protocol):
    def start(self, tag: str, attributes: dict[str, str]) -> None: ...
    def end(self, tag: str) -> None: ...
    def text(self, text: str) -> None: ...
    def comment(self, text: str) -> None: ...


def parse(path: Path, handler: Handler) -> None:
    """Pass the file's elements to the handler. An attribute longer than MAX_TEXT_LENGTH may lose its middle."""

    def refuse(*_: object) -> NoReturn:
        raise ReportError("declares XML entities, which are not read")

    if not path.is_file():
        raise ReportError("is not a file")
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = handler.start
    parser.EndElementHandler = handler.end
    parser.CharacterDataHandler = handler.text
    parser.CommentHandler = handler.comment
    parser.EntityDeclHandler = refuse
    try:
        with path.open("rb") as file:
            for text in _repaired(_decoded(file)):
                parser.Parse(text, False)
        parser.Parse("", True)
    except OSError as error:
        raise ReportError(f"cannot be read: {error.strerror}") from None
    except (expat.ExpatError, UnicodeError) as error:
        raise ReportError(f"is cut short or not XML ({error})") from None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, CHUNK_BYTES), b"")


def _encoding(file: BinaryIO) -> str:
    head = file.read(CHUNK_BYTES)
    declared = _DECLARED_ENCODING.match(head)
    if not declared:
        return json.detect_encoding(head)
    # Some writers declare an encoding that they do not use, so valid UTF-8 is taken as such.
    with suppress(LookupError, ValueError):
        name = codecs.lookup(declared[1].decode()).name
        if name != "utf-8" and b"<?".decode(name) == "<?" and not _is_utf8(file):
            return name
    return "utf-8"


def _is_utf8(file: BinaryIO) -> bool:
    try:
        for _ in codecs.iterdecode(_chunks(file), "utf-8"):
            pass
    except UnicodeDecodeError:
        return False
    return True


def _decoded(file: BinaryIO) -> Iterator[str]:
    encoding = _encoding(file)
    texts = codecs.iterdecode(_chunks(file), encoding, "replace")
    first = next((text for text in texts if not text.isspace()), None)
    if first is None:
        raise ReportError("is empty")
    yield re.sub(r"\A\s*<\?xml[^>]*>", "", first)
    yield from texts


def _repaired(chunks: Iterator[str]) -> Iterator[str]:
    held, in_cdata = "", False
    for chunk in chunks:
        text, start = held + _FORBIDDEN.sub("\ufffd", chunk), 0
        while (found := text.find(marker := "]]>" if in_cdata else "<![CDATA[", start)) >= 0:
            end = found + len(marker)
            yield _escaped(text[start:end], in_cdata)
            start, in_cdata = end, not in_cdata
        ready, held = _hold_back(text[start:], in_cdata)
        yield _escaped(ready, in_cdata)
    yield held


def _hold_back(text: str, in_cdata: bool) -> tuple[str, str]:
    """Split off the end of a chunk that cannot be repaired without the next chunk."""
    # expat keeps an unfinished tag whole and scans it again with each chunk, so a huge attribute is cut here.
    if not in_cdata and (tag := _OPEN_ATTRIBUTE.match(text, max(text.rfind("<"), 0))):
        return text[: tag.start()], text[tag.start() : tag.end() + MAX_TEXT_LENGTH]
    token = _OPEN_TOKEN.search(text, max(len(text) - 12, 0))
    assert token
    return text[: token.start()], token[0]


def _escaped(text: str, in_cdata: bool) -> str:
    return text if in_cdata else _AMPERSAND.sub(_valid_reference, text)


def _valid_reference(match: re.Match[str]) -> str:
    if not match[1]:
        return "&amp;"
    code = int(match[1][1:], 16) if match[1].startswith("x") else int(match[1])
    return "\ufffd" if code > 0x10FFFF or _FORBIDDEN.match(chr(code)) else match[0]
