"""Records and shows a run that takes place elsewhere, from its events, as if it were a run of this checkout."""

import json
import time
from base64 import b64decode
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from dockerlanes.execution.request import Display, RunRequest
from dockerlanes.model.events import AttemptEnded, Event, RunEnded, RunStarted
from dockerlanes.model.results import Summary, now
from dockerlanes.remote.connection import Connection
from dockerlanes.remote.protocol import RUN
from dockerlanes.reports.result_files import write_results
from dockerlanes.secrets.masking.events import mask_event
from dockerlanes.store.journal import Journal, parse_event
from dockerlanes.store.layout import write_atomically
from dockerlanes.store.open_failures import record_failures
from dockerlanes.store.passes import EarlyFailures
from dockerlanes.store.record import RunRecord
from dockerlanes.store.timings import learn


class Mirror:
    def __init__(self, request: RunRequest, folder: Path, stack: ExitStack) -> None:
        self._request, self._folder, self._stack = request, folder, stack
        self._last_lines: dict[str, str] = {}
        self._display: Display | None = None
        self._summary: Summary | None = None
        # Never withdrawn, since only the other machine knows what their inputs were.
        self._failures = EarlyFailures(request.store, request.plan.options.reuse_dir)
        self.record: RunRecord | None = None

    def follow(self, connection: Connection, own: dict[str, object]) -> int:
        """Follow the run, and return its exit code. `own` replaces what the first event says of the checkout."""
        there, here = (_in_json(each) for each in (f"{connection.workspace}/{RUN}", str(self._folder)))
        ticked = time.monotonic()
        while True:
            due = max(0, ticked + self._display.interval - time.monotonic()) if self._display else None
            match connection.receive(due):
                case "event", line:
                    event = parse_event(line.replace(there, here).encode(errors="replace"))
                    self._apply(event.model_copy(update=own) if isinstance(event, RunStarted) else event)
                case "file", [name, text]:
                    # The plan, or the end of a log until the whole is fetched.
                    write_atomically(self._folder / Path(name).name, text)
                case "lines", lines:
                    self._last_lines = lines
                case "echo", [job, chunk] if self._display:
                    self._display.echo(job, b64decode(chunk))
                case "exit", code:
                    return int(code)
            if self._display and time.monotonic() >= ticked + self._display.interval:
                ticked = time.monotonic()
                self._display.tick()

    def store(self, reason: str, warn: Callable[[str], None]) -> None:
        """Write the results, the open failures and the timings. `reason` is for a run whose end never came."""
        if not self.record:
            return
        if not self.record.end:
            self._apply(RunEnded(status="interrupted", reason=reason))
        summary = self._summary = self.record.close()
        store, options = self._request.store, self._request.plan.options
        write_results(self._folder, summary)
        record_failures(store, summary)
        if options.timings:
            learn(store.timings(options.timings_file), summary, warn)

    def _apply(self, event: Event) -> None:
        # The other machine does not know the secrets that stayed here.
        event = mask_event(event, self._request.access.masker)
        if isinstance(event, RunStarted):
            self.record = RunRecord(event)
            self._journal = self._stack.enter_context(closing(Journal(self._folder)))
            display = self._display = self._request.open_display(
                self.record, self._request.plan.options, lambda job: self._last_lines.get(job, "")
            )
            self._stack.callback(lambda: display.close(self._summary))
        elif self.record:
            self.record.apply(event)
            if isinstance(event, AttemptEnded) and event.has_failed:
                self._failures.add(self.record.selected[event.lane].split or event.lane, now())
        if self._display:
            self._journal.append(event)
            self._display.show(event)


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
