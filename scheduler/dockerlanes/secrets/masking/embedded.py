"""Finds the archives that a text holds as base64, as Playwright's HTML report holds its zip."""

import base64
import binascii
import re
from collections.abc import Iterator
from typing import IO

from dockerlanes.secrets.masking.literals import Span

# How zip, gzip, zstd, bzip2, xz and PDF begin.
_STARTS = (b"UEsDB", b"H4sI", b"KLUv/", b"QlpoO", b"/Td6WF", b"JVBERi0")
# Fewer characters are no archive, and are common in a longer base64 text.
_SHORTEST = 28
_START = re.compile(rb"(?<![A-Za-z0-9+/])(?:%s)" % b"|".join(_STARTS))
_END = re.compile(rb"[^A-Za-z0-9+/]")
# A multiple of 3 and of 4, so that each block is encoded or decoded by itself.
_BLOCK = 3 << 16


def find_embedded(file: IO[bytes]) -> Iterator[Span]:
    """Yield where each one is, without its padding. The caller may move the file's position meanwhile."""
    offset = done = 0
    while file.seek(offset) >= 0 and (block := file.read(_BLOCK + _SHORTEST)):
        # Much faster than the pattern, and most files hold none.
        if any(start in block for start in _STARTS):
            # A block's first byte is there only to be looked back at.
            for found in _START.finditer(block, min(offset, 1)):
                if (start := offset + found.start()) >= done:
                    done = _end_of_run(file, start)
                    if done - start >= _SHORTEST:
                        yield start, done
        offset += _BLOCK


def _end_of_run(file: IO[bytes], offset: int) -> int:
    file.seek(offset)
    while block := file.read(4096):
        if found := _END.search(block):
            return offset + found.start()
        offset += len(block)
    return offset


def blocks(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, _BLOCK):
        file.seek(offset)
        yield file.read(min(_BLOCK, end - offset))


def after_padding(file: IO[bytes], end: int) -> int:
    file.seek(end)
    following = file.read(2)
    return end + len(following) - len(following.lstrip(b"="))


class Decoded:
    """Reads the bytes that a span of base64 stands for."""

    def __init__(self, file: IO[bytes], span: Span) -> None:
        self._blocks = blocks(file, *span)

    def read1(self, size: int) -> bytes:
        block = next(self._blocks, b"")
        # One character more than whole groups is no byte.
        return binascii.a2b_base64(block[: len(block) - (len(block) % 4 == 1)] + b"==")


def encoded(file: IO[bytes]) -> Iterator[bytes]:
    while block := file.read(_BLOCK):
        yield base64.b64encode(block)
