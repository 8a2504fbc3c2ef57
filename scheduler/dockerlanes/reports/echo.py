"""Cuts lanes' streamed output into whole lines, each marked with its lane."""

import codecs
import threading

from dockerlanes.text import plain

# A line that grows past this is shown in pieces, so that memory stays bounded.
_LONGEST_HELD = 16 * 1024
_Decoder = codecs.getincrementaldecoder("utf-8")


class Echo:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[str, tuple[codecs.IncrementalDecoder, str]] = {}

    def feed(self, lane: str, chunk: bytes) -> str:
        with self._lock:
            decoder, held = self._held.get(lane) or (_Decoder("replace"), "")
            whole, newline, held = (held + decoder.decode(chunk)).rpartition("\n")
            ready = [whole] if newline else []
            if len(held) > _LONGEST_HELD:
                ready.append(held)
                held = ""
            self._held[lane] = decoder, held
        return "".join(marked(lane, plain(text)) for text in ready)

    def finish(self, lane: str) -> str:
        """The last line, when it had no newline."""
        with self._lock:
            decoder, held = self._held.pop(lane, None) or (None, "")
        rest = held + decoder.decode(b"", final=True) if decoder else ""
        return marked(lane, plain(rest)) if rest else ""


def marked(mark: str, text: str) -> str:
    prefix = f"{mark} | " if mark else ""
    return prefix + text.replace("\n", f"\n{prefix}") + "\n"
