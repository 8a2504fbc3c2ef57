"""Explains why jobs wait, from the run's events."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from itertools import chain, islice
from math import ceil

from dockerlanes.model import events
from dockerlanes.model.costs import amount_text
from dockerlanes.model.results import now
from dockerlanes.store.record import RunRecord
from dockerlanes.util.durations import format_duration


class WaitingJobs:
    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._unended = {job.name: job for job in record.start.jobs}
        self._retry_at: dict[str, datetime] = {}
        self._held: str | None = None
        self._for_other_runs: dict[str, str] = {}

    def apply(self, event: events.Event) -> None:
        match event:
            case events.StartsHeld():
                self._held = event.reason
            case events.LaneWaiting(for_other_run=True, reason=str(reason)):
                self._for_other_runs[event.lane] = reason
            case events.LaneWaiting(for_other_run=True):
                self._for_other_runs.pop(event.lane, None)
            case events.AttemptEnded(again_in=float(delay)):
                self._retry_at[event.lane] = event.at + timedelta(seconds=delay)
            case events.AttemptEnded() | events.LaneAbandoned():
                self._unended.pop(event.lane, None)
            case events.PhaseEnded(phase=phase):
                # A failed build ends the builds that need it too, and they get no event.
                ended = {phase.name}
                while ended:
                    for name in ended:
                        self._unended.pop(name, None)
                    others = self._unended.values() if phase.status == "failed" else ()
                    ended = {job.name for job in others if ended.intersection(job.needs)}

    def first(self, count: int) -> list[tuple[str, str]]:
        """List the next few waiting jobs, each as its name and the reason."""
        record = self._record
        paused = {lane: reason for lane, reason in record.waiting.items() if lane not in record.running}
        for lane, moment in self._retry_at.items():
            if (seconds := (moment - now()).total_seconds()) > 0:
                paused[lane] = f"tries again in {format_duration(ceil(seconds))}"
        queued = self._queued({*record.pools.holders, *record.running, *paused})
        return [] if record.halt else list(islice(chain(paused.items(), queued), count))

    def _queued(self, started: Collection[str]) -> Iterator[tuple[str, str]]:
        """Yield the jobs that wait for the dispatcher, in priority order."""
        jobs, used, limits = self._unended.values(), self._record.pools.in_use(), self._record.start.limits
        begun = {*started} - self._for_other_runs.keys()
        closed = {
            "tail": any(job.stage == "main" and job.name not in begun for job in jobs),
            "final": any(job.stage in ("main", "tail") for job in jobs),
        }
        for position, job in enumerate(job for job in jobs if job.name not in started):
            short = [(pool, amount) for pool, amount in job.claims if amount > limits[pool] - used[pool]]
            if needs := [need for need in dict.fromkeys(job.needs) if need in self._unended]:
                reason = f"needs {', '.join(needs)}"
            elif job.stage and closed.get(job.stage):
                reason = f"stage {job.stage}"
            elif short:
                pool, amount = short[0]
                free = limits[pool] - used[pool]
                reason = f"pool {pool} " + (
                    f"has {amount_text(pool, free)} of the {amount_text(pool, amount)} it takes"
                    if free > 0
                    else "is full"
                )
            elif self._for_other_runs:
                reason = f"behind {next(iter(self._for_other_runs))}, which waits for another run"
            elif self._held and job.is_lane:
                reason = self._held
            else:
                # The dispatcher starts every job that fits, unless it keeps the room for an earlier one.
                reason = "room is kept for an earlier job" if used and position else "about to start"
            yield job.name, reason
