"""Chooses how a run's progress is shown: on a terminal, on GitHub Actions, as plain lines, or for `shell`."""

import os

from dockerlanes.model import events
from dockerlanes.model.results import Phase, Summary
from dockerlanes.registry.settings import Options
from dockerlanes.store.record import RunRecord
from dockerlanes.terminal.plain import LastLine, PlainDisplay
from dockerlanes.terminal.stderr_writer import terminal_size
from dockerlanes.util.machine import in_ci


def open_display(record: RunRecord, options: Options, last_line: LastLine) -> PlainDisplay:
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from dockerlanes.terminal.github import GitHubDisplay

        return GitHubDisplay(record, options, last_line)
    if in_ci(os.environ) or os.environ.get("TERM", "dumb") in ("", "dumb", "unknown") or not terminal_size():
        return PlainDisplay(record, options, last_line)
    from dockerlanes.terminal.live import LiveDisplay

    return LiveDisplay(record, options, last_line)


def open_shell_display(record: RunRecord, options: Options, last_line: LastLine) -> PlainDisplay:
    return ShellDisplay(record, options.model_copy(update={"status_interval": 0}), last_line)


class ShellDisplay(PlainDisplay):
    """Shows only builds, prerequisites and errors, and leaves the terminal to the user."""

    def show(self, event: events.Event) -> None:
        match event:
            case events.AttemptStarted() | events.AttemptEnded() if self._is_prerequisite(event.lane):
                pass
            case events.PhaseStarted(name="preflight") | events.RunStarted() | events.AttemptStarted():
                return
            case events.PhaseEnded(phase=Phase(name="preflight", status="passed")):
                return
            # The exit status of the user's own shell is not worth reporting.
            case events.AttemptEnded() if event.result.outcome in ("passed", "failed", "cancelled"):
                return
        super().show(event)

    def _is_prerequisite(self, lane: str) -> bool:
        return any(lane in job.needs for job in self._record.start.jobs)

    def _closing_text(self, summary: Summary) -> str:
        return "".join(f"could not remove: {leftover}\n" for leftover in summary.leftovers)
