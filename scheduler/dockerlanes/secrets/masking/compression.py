"""Reads what is packed in zstd, Brotli, zlib and PDF files. Each library is imported when its format is met."""

import io
import logging
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import IO, Any

Members = Generator[IO[bytes], None, None]


class ArchiveError(Exception):
    """An archive cannot be read or written whole."""


def open_zstd(file: IO[bytes], mode: Any) -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        import backports.zstd as zstd

    if mode != "rb":
        return zstd.ZstdFile(file, mode)
    # The default refuses what `zstd --long` writes.
    options = {int(zstd.DecompressionParameter.window_log_max): 31}
    return closing(_Unzstd(zstd.ZstdFile(file, options=options), zstd.ZstdError))


class _Unzstd:
    """Raises ArchiveError in place of the library's error, which is known only once that is imported."""

    def __init__(self, file: io.BufferedIOBase, error: type[Exception]) -> None:
        self.close = file.close
        self._file = file
        self._error = error

    def read1(self, size: int) -> bytes:
        try:
            return self._file.read1(size)
        except self._error:
            raise ArchiveError from None


class Inflated:
    """Reads a deflate stream, by default a bare one."""

    def __init__(self, file: IO[bytes], window: int = -zlib.MAX_WBITS) -> None:
        self._file = file
        self._inflater = zlib.decompressobj(window)

    def read1(self, size: int) -> bytes:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(size)
            if (chunk := self._inflater.decompress(packed, size)) or not packed:
                return chunk
        return b""


def is_zlib(head: bytes) -> bool:
    """Judge a file by unpacking its start, since its two first bytes may be text."""
    with suppress(zlib.error):
        return head[:1] == b"x" and bool(zlib.decompressobj().decompress(head, len(head)))
    return False


def zlib_members(file: IO[bytes]) -> Members:
    yield Inflated(file, zlib.MAX_WBITS)  # type: ignore[misc]


class _Unbrotlied:
    def __init__(self, file: IO[bytes]) -> None:
        import brotli

        self._file = file
        self._error = brotli.error
        self.decompressor = brotli.Decompressor()

    def read1(self, size: int) -> bytes:
        try:
            while not self.decompressor.is_finished():
                takes_more = self.decompressor.can_accept_more_data()
                packed = self._file.read(size) if takes_more else b""
                chunk: bytes = self.decompressor.process(packed, output_buffer_limit=size)
                if chunk or (takes_more and not packed):
                    return chunk
        except self._error:
            raise ArchiveError from None
        return b""


def is_brotli(head: bytes, *, is_whole: bool) -> bool:
    """Judge a file by unpacking its start, since the format has no signature."""
    if "\ufffd" not in head.decode(errors="replace")[:-1]:
        return False
    reader = _Unbrotlied(io.BytesIO(head))
    with suppress(ArchiveError):
        size = len(reader.read1(1 << 20))
        return size >= 1 << 20 or (size > 0 and reader.decompressor.is_finished() == is_whole)
    return False


def brotli_members(file: IO[bytes]) -> Members:
    yield _Unbrotlied(file)  # type: ignore[misc]


def pdf_members(file: IO[bytes]) -> Members:
    for content in _pdf_contents(file):
        yield io.BytesIO(content)


def _pdf_contents(file: IO[bytes]) -> Iterator[bytes]:
    """Yield each page's text, which browsers write as numbers of glyphs, and each object that is no image."""
    import pypdf

    # Its warnings would reach the terminal, and can quote the file.
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    # For a damaged file pypdf raises errors of many kinds. What can still be read is searched.
    with suppress(Exception):
        reader = pypdf.PdfReader(file)
        numbers = {*reader.xref_objStm, *(number for table in reader.xref.values() for number in table)}
        for number in sorted(numbers):
            with suppress(Exception):
                found = reader.get_object(number)
                if not isinstance(found, pypdf.generic.StreamObject):
                    yield str(found).encode(errors="replace")
                elif found.get("/Subtype") != "/Image":
                    yield found.get_data()
        for page in reader.pages:
            with suppress(Exception):
                yield page.extract_text().encode(errors="replace")
