"""A log on disk that cuts out its middle and masks itself again, a bounded step at a time."""

import os
from collections.abc import Iterator
from pathlib import Path

from dockerlanes.secrets.masking.masker import Masker

_STEP_BYTES = 256 * 1024


class LogFile:
    """A capped log file for one thread at a time. Its methods raise OSError.

    The file grows to one and a half times `cap`; then its middle is cut out in place. Appending goes on meanwhile, so
    the newest output is always at the end of the file, even if the scheduler is killed.
    """

    def __init__(self, path: Path, masker: Masker, cap: int) -> None:
        self._masker = masker
        self._cap = cap
        self._limit = cap * 3 // 2
        self._size = 0
        # What the size would be if nothing had been cut.
        self._logged = 0
        self._stale = False
        self._work: Iterator[None] | None = None
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o666)

    @property
    def busy(self) -> bool:
        """Whether `step` has something to do."""
        return bool(self._work or self._stale or self._size > self._limit)

    def append(self, data: bytes) -> None:
        self._write_at(self._size, data)
        self._size += len(data)
        self._logged += len(data)
        # Rewriting has to outrun the appends.
        for _ in range(1 + 4 * len(data) // _STEP_BYTES):
            self.step()

    def mask_again(self) -> None:
        self._stale = True
        self.step()

    def shrink_to_cap(self) -> None:
        self._limit = min(self._limit, self._cap + len(self._notice()))

    def step(self) -> None:
        if self.busy:
            self._work = self._work or (self._mask() if self._stale else self._cut_middle())
            if next(self._work, True):
                self._work = None

    def close(self) -> None:
        os.close(self._file)

    def _mask(self) -> Iterator[None]:
        self._stale = False
        stream, read, written, unwritten = self._masker.stream(), 0, 0, b""
        while True:
            chunk = os.pread(self._file, _STEP_BYTES, read)
            read += len(chunk)
            unwritten += stream.feed(chunk)
            if not chunk or read >= self._size:
                break
            # A mask can be longer than its secret, and must not overwrite what is still to be read.
            fits, unwritten = unwritten[: read - written], unwritten[read - written :]
            written = self._write_at(written, fits)
            yield
        written = self._write_at(written, unwritten + stream.flush())
        self._logged += written - self._size
        self._truncate(written)

    def _cut_middle(self) -> Iterator[None]:
        head = self._cap // 2
        read = self._size - (self._cap - head)
        if head + len(self._notice()) >= read:
            # Under a tiny cap, the notice is longer than what it would replace.
            self._limit = self._size
            return
        written = self._write_at(head, self._notice())
        while chunk := os.pread(self._file, _STEP_BYTES, read):
            read += len(chunk)
            written = self._write_at(written, chunk)
            if read < self._size:
                yield
        self._truncate(written)

    def _notice(self) -> bytes:
        return f"\n[dockerlanes] {self._logged - self._cap} bytes of output left out\n".encode()

    def _truncate(self, size: int) -> None:
        os.ftruncate(self._file, size)
        self._size = size

    def _write_at(self, offset: int, data: bytes) -> int:
        """Write `data`, and return the offset after it."""
        written = 0
        while written < len(data):
            written += os.pwrite(self._file, data[written:], offset + written)
        return offset + written
