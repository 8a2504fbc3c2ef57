"""Splits streamed output into whole lines, each prefixed with its job's name."""

import codecs
import threading

from dockerlanes.util.text import plain

# A line that grows past this is shown in pieces, so that memory stays bounded.
_LONGEST_HELD = 16 * 1024
_Decoder = codecs.getincrementaldecoder("utf-8")


class LineBuffer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[str, tuple[codecs.IncrementalDecoder, str]] = {}

    def feed(self, job: str, chunk: bytes) -> str:
        with self._lock:
            decoder, held = self._held.get(job) or (_Decoder("replace"), "")
            whole, newline, held = (held + decoder.decode(chunk)).rpartition("\n")
            ready = [whole] if newline else []
            if len(held) > _LONGEST_HELD:
                ready.append(held)
                held = ""
            self._held[job] = decoder, held
        return "".join(prefix_lines(job, plain(text)) for text in ready)

    def finish(self, job: str) -> str:
        """Return the last line, if it had no newline."""
        with self._lock:
            decoder, held = self._held.pop(job, None) or (None, "")
        rest = held + decoder.decode(b"", final=True) if decoder else ""
        return prefix_lines(job, plain(rest)) if rest else ""


def prefix_lines(label: str, text: str) -> str:
    prefix = f"{label} | " if label else ""
    return prefix + text.replace("\n", f"\n{prefix}") + "\n"
