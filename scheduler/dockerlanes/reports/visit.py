"""The display for `shell`: it tells of builds and faults, and leaves the terminal to the user."""

from dockerlanes.reports.plain import PlainDisplay
from dockerlanes.store import events
from dockerlanes.store.results import Summary


class VisitDisplay(PlainDisplay):
    def show(self, event: events.Event) -> None:
        match event:
            case events.AttemptEnded() if event.result.outcome in ("passed", "failed", "cancelled"):
                # How the user left the shell is no news.
                pass
            case events.PhaseStarted(name="preflight") | events.RunStarted() | events.AttemptStarted():
                pass
            case events.PhaseEnded() if event.phase.name == "preflight" and event.phase.status == "passed":
                pass
            case _:
                super().show(event)

    def _closing(self, summary: Summary) -> str:
        return "".join(f"could not remove: {leftover}\n" for leftover in summary.leftovers)
