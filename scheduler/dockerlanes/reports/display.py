"""What the run loop needs from a display, and the choice of one."""

import os
from collections.abc import Mapping
from typing import Protocol

from dockerlanes.dispatch.jobs import Job
from dockerlanes.machine import in_ci
from dockerlanes.reports.outlet import Outlet
from dockerlanes.reports.plain import PlainDisplay
from dockerlanes.store.events import Event
from dockerlanes.store.record import Record
from dockerlanes.store.results import Summary


class RunView(Protocol):
    """What the run loop knows and the record does not."""

    @property
    def in_use(self) -> Mapping[str, int]:
        """The amount held of each pool."""

    def blocked(self, count: int) -> list[tuple[Job, str]]:
        """The next waiting jobs, and why each waits."""

    def last_line(self, lane: str) -> str:
        """The latest output of a running lane or build."""


class Display(Protocol):
    """No method raises or waits because of whoever reads standard error."""

    # Seconds between calls of `tick`. Always above zero.
    interval: float

    def show(self, event: Event) -> None:
        """Called after the record has applied the event."""

    def tick(self) -> None: ...

    def echo(self, lane: str, chunk: bytes) -> None:
        """Masked output, from any thread."""

    def close(self, summary: Summary | None) -> None: ...


def open_display(
    record: Record,
    view: RunView,
    *,
    tail_lines: int,
    status_interval: float,
    verbose: bool,
    visit: bool = False,
) -> Display:
    outlet = Outlet()
    if visit:
        from dockerlanes.reports.visit import VisitDisplay

        return VisitDisplay(record, view, outlet, tail_lines, status_interval=0, verbose=verbose)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from dockerlanes.reports.github import GitHubDisplay

        return GitHubDisplay(record, view, outlet, tail_lines, status_interval, verbose)
    if (
        in_ci(os.environ)
        or os.environ.get("TERM", "dumb") in ("", "dumb", "unknown")
        or not outlet.terminal_size()
    ):
        return PlainDisplay(record, view, outlet, tail_lines, status_interval, verbose)
    from dockerlanes.reports.live import LiveDisplay

    return LiveDisplay(record, view, outlet, tail_lines, verbose)
