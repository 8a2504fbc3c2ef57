"""The other machine's end of the session: it hears signals and silence, and passes a run's events on."""

import os
import select
import signal
import threading
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from dockerlanes.model.events import Event, RunStarted
from dockerlanes.model.results import Summary
from dockerlanes.registry.settings import Options
from dockerlanes.remote.protocol import Message, decode, encode
from dockerlanes.store.record import RunRecord
from dockerlanes.store.runs import PLAN
from dockerlanes.terminal.messages import problem_in
from dockerlanes.terminal.plain import LastLine

_CHUNK = 64 * 1024
# With more messages than this on their way, verbose output is left to the logs.
_BACKLOG = 1000


class Relay:
    def __init__(self, timeout: float) -> None:
        # Nothing that the run starts may read or write the session.
        self._input, self._output = os.dup(0), os.dup(1)
        with Path(os.devnull).open("r+b") as nothing:
            os.dup2(nothing.fileno(), 0)
            os.dup2(nothing.fileno(), 1)
        self._timeout = timeout
        self._received: SimpleQueue[Message | None] = SimpleQueue()
        self._to_send: SimpleQueue[bytes | None] = SimpleQueue()
        # While it is set, signals are passed on, and the end of the session counts as a hang-up.
        self.running = False
        self.is_lost = False
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, kind: str, value: object = None) -> None:
        if kind != "echo" or self._to_send.qsize() < _BACKLOG:
            self._to_send.put(encode(kind, value))

    def receive(self) -> Any:
        """Return the value of the next message. Raises EOFError once the session has ended."""
        if not (message := self._received.get()):
            raise EOFError
        self.running = message[0] == "run"
        if self.running and self.is_lost:
            raise EOFError
        return message[1]

    def close(self) -> None:
        self._to_send.put(None)
        self._writer.join(0 if self.is_lost else self._timeout)

    def _read(self) -> None:
        pending = bytearray()
        with suppress(OSError):
            while select.select([self._input], [], [], self._timeout)[0] and (
                chunk := os.read(self._input, _CHUNK)
            ):
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for message in filter(None, (decode(bytes(line) + b"\n") for line in lines)):
                        self._handle(message)
        self.is_lost = True
        self._received.put(None)
        if self.running:
            os.kill(os.getpid(), signal.SIGHUP)

    def _handle(self, message: Message) -> None:
        if message[0] == "signal":
            if self.running:
                os.kill(os.getpid(), signal.Signals[message[1]])
        elif message[0] != "alive":
            self._received.put(message)

    def _write(self) -> None:
        with suppress(OSError), os.fdopen(self._output, "wb") as stream:
            for line in iter(self._to_send.get, None):
                stream.write(line)
                stream.flush()


class RelayDisplay:
    """Sends what a display needs to the machine that shows the run."""

    interval = 1.0

    def __init__(self, relay: Relay, record: RunRecord, options: Options, last_line: LastLine) -> None:
        self._relay, self._record, self._last_line = relay, record, last_line
        self._tail_lines = options.failure_tail_lines

    def show(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            self._relay.send("file", [PLAN, (self._record.folder / PLAN).read_text(encoding="utf-8")])
        if (problem := problem_in(self._record, event)) and problem.log_file:
            self._relay.send("file", [problem.log_file, problem.tail(self._record.folder, self._tail_lines)])
        self._relay.send("event", event.model_dump_json(exclude_none=True))

    def tick(self) -> None:
        jobs = (*self._record.building, *self._record.running)
        self._relay.send("lines", {job: self._last_line(job) for job in jobs})

    def echo(self, job: str, chunk: bytes) -> None:
        self._relay.send("echo", [job, b64encode(chunk).decode()])

    def close(self, summary: Summary | None) -> None:
        self._relay.running = False
