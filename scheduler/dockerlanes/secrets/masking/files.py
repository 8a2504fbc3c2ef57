"""Copies a file with its secrets masked. An archive is searched, and rewritten only if it holds one."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, cast

from dockerlanes.secrets.masking import embedded
from dockerlanes.secrets.masking.archives import (
    ARCHIVE_ERRORS,
    HEAD_BYTES,
    Format,
    UnknownCompressionError,
    format_of,
)
from dockerlanes.secrets.masking.compression import Members
from dockerlanes.secrets.masking.literals import Span
from dockerlanes.secrets.masking.masker import MASK, Masker
from dockerlanes.secrets.masking.stripping import is_text

_CHUNK = 1 << 18
_OVERLAP = 1024
_SPOOLED_BYTES = 4 << 20
# Limits for an archive that is made to unpack without end. A member costs what its handling takes.
_MAX_DEPTH = 8
_UNPACKED_BYTES, _UNPACKED_RATIO = 1 << 30, 100
_MEMBER_COST = 8192


class _WithheldError(Exception):
    """The file holds a secret that cannot be masked, or may hold one that cannot be found."""


class _UnsearchableError(Exception):
    """A limit was reached, so the whole archive is withheld, whichever member reached it."""


def copy_masked(source: Path, target: Path, masker: Masker, *, had_secrets: bool = True) -> str | None:
    """Write a masked copy. If the file must be withheld, write nothing and return the reason.

    A compression that cannot be read is withheld only if the file's writer `had_secrets`.
    """
    budget = _budget(source)
    file_masker = partial(_FileMasker, masker, target.parent, had_secrets=had_secrets)
    try:
        with source.open("rb") as original, target.open("wb") as copy:
            if masker and file_masker(budget).holds_secret(original):
                # Rewriting searches each member again.
                file_masker(2 * budget).write_masked(original, copy)
            else:
                original.seek(0)
                shutil.copyfileobj(original, copy, _CHUNK)
    except (_WithheldError, _UnsearchableError) as reason:
        target.unlink()
        return str(reason)
    return None


def holds_secret(source: Path, masker: Masker) -> bool:
    """Tell whether a file holds a secret, or is an archive that cannot be searched for one."""
    with source.open("rb") as file:
        try:
            return bool(masker) and _FileMasker(masker, source.parent, _budget(source)).holds_secret(file)
        except (_WithheldError, _UnsearchableError):
            return True


def shows_secret(source: Path, masker: Masker) -> bool:
    """Tell whether a secret is found in a file. A stock password is none, and nor is what cannot be searched."""
    file_masker = _FileMasker(masker, source.parent, _budget(source), had_secrets=False)
    with source.open("rb") as file, suppress(_UnsearchableError):
        return bool(masker) and file_masker.holds_secret(file, maskable=False)
    return False


def _budget(source: Path) -> int:
    return _UNPACKED_BYTES + _UNPACKED_RATIO * source.stat().st_size


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(partial(file.read, _CHUNK), b"")


def _sniff(file: IO[bytes]) -> tuple[Format | None, bool]:
    """Return the file's archive format, and whether it reads as text."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    file.seek(0)
    archive = format_of(head)
    return archive, not archive and is_text(head)


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise _UnsearchableError("its archives are nested too deeply to be searched for secrets")


def _decoded(file: IO[bytes], span: Span) -> IO[bytes]:
    return cast(IO[bytes], embedded.Decoded(file, span))


def _embedded(file: IO[bytes]) -> Members:
    return (_decoded(file, span) for span in embedded.find_embedded(file))


class _FileMasker:
    def __init__(self, masker: Masker, scratch: Path, budget: int, *, had_secrets: bool = True) -> None:
        self._had_secrets = had_secrets
        self._masker = masker
        self._scratch = scratch
        self._budget = budget

    def holds_secret(self, file: IO[bytes], depth: int = 0, *, maskable: bool = True) -> bool:
        """Search a file. Where a find would withhold it, and not be masked, a common word is none."""
        archive, text = _sniff(file)
        # An archive's own bytes hold its names and comments.
        spans = self._masker.search.spans if text and maskable else self._masker.distinctive().plain_spans
        end = b""
        for chunk in _chunks(file):
            if spans(end + chunk):
                return True
            end = chunk[-_OVERLAP:]
        if not archive and not text:
            return False
        maskable &= not archive or bool(archive.rewrite)
        file.seek(0)
        try:
            # What is damaged or encrypted shows no secret.
            with (
                suppress(*ARCHIVE_ERRORS),
                closing(archive.members(file) if archive else _embedded(file)) as members,
            ):
                return any(self._member_holds_secret(member, depth + 1, maskable) for member in members)
        except UnknownCompressionError as name:
            if self._had_secrets:
                raise _WithheldError(
                    f"{name} cannot be searched for secrets; use zip, gzip or zstd"
                ) from None
        return False

    def _member_holds_secret(self, member: IO[bytes], depth: int, maskable: bool = True) -> bool:
        _check_depth(depth)
        with self._unpacked(member) as content:
            try:
                return self.holds_secret(content, depth, maskable=maskable)
            except _WithheldError:
                return True

    def write_masked(self, file: IO[bytes], target: IO[bytes], depth: int = 0) -> None:
        archive, text = _sniff(file)
        if text:
            stream = self._masker.stream()
            target.writelines(map(stream.feed, self._with_embedded_masked(file, depth + 1)))
            target.write(stream.flush())
        elif not (archive and archive.rewrite):
            raise _WithheldError("it holds a secret, and is no text that could be masked")
        else:
            member = partial(self._masked_member, depth=depth + 1)
            try:
                archive.rewrite(file, target, member, self._masked_name)
            except (*ARCHIVE_ERRORS, UnknownCompressionError) as error:
                raise _WithheldError("it holds a secret, and cannot be written again without it") from error

    def _with_embedded_masked(self, file: IO[bytes], depth: int) -> Iterator[bytes]:
        """Yield a text, with each archive in it that holds a secret written again."""
        done = 0
        for span in embedded.find_embedded(file):
            if self._member_holds_secret(_decoded(file, span), depth):
                yield from embedded.blocks(file, done, span[0])
                with self._masked_member(_decoded(file, span), depth) as masked:
                    yield from [MASK] if isinstance(masked, str) else embedded.encoded(masked)
                done = embedded.after_padding(file, span[1])
        yield from embedded.blocks(file, done, file.seek(0, io.SEEK_END))

    @contextmanager
    def _masked_member(self, member: IO[bytes], depth: int) -> Iterator[IO[bytes] | str]:
        """Yield the member's content with its secrets masked, or the reason why it is withheld."""
        _check_depth(depth)
        with self._unpacked(member) as content, self._spool() as masked:
            result: IO[bytes] | str = content
            try:
                if self.holds_secret(content, depth):
                    self.write_masked(content, masked, depth)
                    result = masked
            except _WithheldError as reason:
                result = str(reason)
            content.seek(0)
            masked.seek(0)
            yield result

    def _masked_name(self, name: str) -> str:
        """Mask a member's name. Programs look members up by name, so a common word in one stays."""
        found = self._masker.distinctive().plain_spans(name.encode(errors="surrogateescape"))
        return self._masker.text(name) if found else name

    @contextmanager
    def _unpacked(self, member: IO[bytes]) -> Iterator[IO[bytes]]:
        """Yield a seekable copy of as much of the member as can be read."""
        with self._spool() as content:
            self._spend(_MEMBER_COST)
            while chunk := _read_some(member):
                self._spend(len(chunk))
                content.write(chunk)
            yield content

    def _spend(self, count: int) -> None:
        self._budget -= count
        if self._budget < 0:
            raise _UnsearchableError("it unpacks to more than can be searched for secrets")

    def _spool(self) -> "tempfile.SpooledTemporaryFile[bytes]":
        # The system's temporary folder may be in memory.
        return tempfile.SpooledTemporaryFile(_SPOOLED_BYTES, dir=str(self._scratch))


def _read_some(member: IO[bytes]) -> bytes:
    """Read a small chunk. `read` would drop what it unpacked before an error, and a zip's LZMA has no limit."""
    try:
        return bytes(member.read1(8192))  # type: ignore[attr-defined]
    except ARCHIVE_ERRORS:
        return b""
