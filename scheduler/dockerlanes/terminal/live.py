"""Shows a run on a terminal: coloured lines, with a dashboard kept below them."""

import io

from rich.console import Console, Group, RenderableType
from rich.text import Text

from dockerlanes.model import events
from dockerlanes.registry.settings import Options
from dockerlanes.store.record import RunRecord
from dockerlanes.terminal.dashboard import STYLES, Dashboard
from dockerlanes.terminal.messages import Line
from dockerlanes.terminal.plain import LastLine, PlainDisplay
from dockerlanes.terminal.stderr_writer import terminal_size
from dockerlanes.util.text import plain

_FRAME_SECONDS = 0.25
# Rows left for the lines above the dashboard.
_SPARE_ROWS = 5


class LiveDisplay(PlainDisplay):
    def __init__(self, record: RunRecord, options: Options, last_line: LastLine) -> None:
        super().__init__(record, options, last_line)
        self.interval = _FRAME_SECONDS
        # Rich only draws: its own Live writes from the caller's thread, where a stalled terminal would block.
        self._console = Console(file=io.StringIO(), force_terminal=True)
        self._dashboard = Dashboard(record, self._waiting, last_line)

    def show(self, event: events.Event) -> None:
        self._dashboard.apply(event)
        # The dashboard shows what has started.
        if not isinstance(event, events.AttemptStarted | events.PhaseStarted):
            super().show(event)

    def tick(self) -> None:
        if not (size := terminal_size()):
            return
        # A terminal that was never given a size reports zeros.
        columns, rows = size.columns or 80, size.lines or 24
        self._console.size = columns - 1, rows
        height = max(rows - _SPARE_ROWS, 1)
        drawn = self._draw(self._dashboard.render(columns - 1, height), soft_wrap=False)
        self._stderr.set_footer("\n".join(row.rstrip() for row in drawn.splitlines()[:height]))

    def _render(self, lines: list[Line]) -> str:
        texts = [Text(plain(line.text), STYLES[line.tone]) for line in lines]
        return self._draw(Group(*texts), soft_wrap=True) if texts else ""

    def _draw(self, content: RenderableType, *, soft_wrap: bool) -> str:
        with self._console.capture() as capture:
            self._console.print(content, soft_wrap=soft_wrap)
        return capture.get()
