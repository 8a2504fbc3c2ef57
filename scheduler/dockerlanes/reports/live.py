"""The display for terminals: coloured lines, with a dashboard kept below them."""

import io
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.text import Text

from dockerlanes.reports.dashboard import STYLES, Dashboard
from dockerlanes.reports.narration import Line
from dockerlanes.reports.outlet import Outlet
from dockerlanes.reports.plain import PlainDisplay
from dockerlanes.store import events
from dockerlanes.store.record import Record
from dockerlanes.text import plain

if TYPE_CHECKING:
    from dockerlanes.reports.display import RunView

_FRAME_SECONDS = 0.25
# Rows left for the lines above the dashboard.
_SPARE_ROWS = 5


class LiveDisplay(PlainDisplay):
    def __init__(
        self, record: Record, view: "RunView", outlet: Outlet, tail_lines: int, verbose: bool
    ) -> None:
        super().__init__(record, view, outlet, tail_lines, _FRAME_SECONDS, verbose)
        # Rich only draws: its own Live writes from the caller's thread, where a stalled terminal would block.
        self._console = Console(file=io.StringIO(), force_terminal=True)
        self._dashboard = Dashboard(record, view)

    def show(self, event: events.Event) -> None:
        self._dashboard.note(event)
        # The dashboard shows what has started.
        if not isinstance(event, events.AttemptStarted | events.PhaseStarted):
            super().show(event)

    def tick(self) -> None:
        if not (size := self._outlet.terminal_size()):
            return
        # A terminal that was never given a size reports zeros.
        columns, rows = size.columns or 80, size.lines or 24
        self._console.size = columns - 1, rows
        height = max(rows - _SPARE_ROWS, 1)
        drawn = self._draw(self._dashboard.render(columns - 1, height), soft_wrap=False)
        self._outlet.set_footer("\n".join(row.rstrip() for row in drawn.splitlines()[:height]))

    def _render(self, lines: list[Line]) -> str:
        texts = [Text(plain(line.text), STYLES[line.tone]) for line in lines]
        return self._draw(Group(*texts), soft_wrap=True) if texts else ""

    def _draw(self, content: RenderableType, *, soft_wrap: bool) -> str:
        with self._console.capture() as capture:
            self._console.print(content, soft_wrap=soft_wrap)
        return capture.get()
