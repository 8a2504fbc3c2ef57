"""A run's state, folded from its events. A killed run's journal folds to a whole summary too."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import Any

from dockerlanes.store import events
from dockerlanes.store.layout import lane_log
from dockerlanes.store.results import Absence, AttemptResult, LaneResult, Phase, RerunOptions, Summary

# The status of a lane that we stopped, as the original writes it.
STOPPED = 128


class Record:
    def __init__(self, start: events.RunStarted) -> None:
        self.start = start
        self.folder = Path(start.folder)
        self.selected = {lane.name: lane for lane in start.lanes}
        self.running: dict[str, events.AttemptStarted] = {}
        self.building: dict[str, datetime] = {}
        self.waiting: dict[str, str] = {}
        self.results: dict[str, LaneResult] = {}
        self.not_run: dict[str, str] = {}
        self.phases: list[Phase] = []
        self.images: dict[str, str] = {}
        self.halt: events.RunHalted | None = None
        self.end: events.RunEnded | None = None
        self._attempts: dict[str, list[AttemptResult]] = {}
        self._lane_images: dict[str, str | None] = {}
        self._latest = start.at

    def apply(self, event: events.Event) -> None:
        self._latest = event.at
        match event:
            case events.AttemptStarted():
                self.running[event.lane] = event
                self._lane_images[event.lane] = event.image
            case events.AttemptEnded():
                self.running.pop(event.lane, None)
                self._attempts.setdefault(event.lane, []).append(event.result)
                if event.again_in is None:
                    self._conclude(event.lane)
            case events.LaneAbandoned():
                self._abandon(event.lane, event.reason, event.at)
            case events.LaneWaiting(reason=str(reason)):
                self.waiting[event.lane] = reason
            case events.LaneWaiting():
                self.waiting.pop(event.lane, None)
            case events.PhaseStarted():
                self.building[event.name] = event.at
            case events.PhaseEnded():
                self.building.pop(event.phase.name, None)
                self.phases.append(event.phase)
                self.images.update(event.images)
            case events.RunHalted():
                self.halt = event
            case events.RunEnded():
                self.end = event

    def close(self) -> Summary:
        """Whatever has not ended by now was cut short."""
        end = self.end or events.RunEnded(
            at=self._latest, status="interrupted", reason="the journal ends early"
        )
        for name in self.selected:
            if name not in self.results and name not in self.not_run:
                self._abandon(name, end.reason or "the run ended", end.at)
        cut_builds = [
            Phase(name=name, status="cancelled", reason=end.reason, **_span(began, end.at))
            for name, began in self.building.items()
        ]
        lanes, phases = list(self.results.values()), self.phases + cut_builds
        failures = [lane for lane in lanes if not lane.passed]
        whole = not failures and not self.not_run and all(phase.status == "passed" for phase in phases)
        start = self.start
        return Summary(
            run_id=start.run_id,
            status=end.status or ("passed" if whole else "failed"),
            reason=end.reason,
            started_at=start.at,
            finished_at=end.at,
            lanes=lanes,
            failures=failures,
            not_run=[Absence(name=name, reason=reason) for name, reason in self.not_run.items()],
            skipped=start.skipped,
            phases=phases,
            images=self.images,
            leftovers=end.leftovers,
            github=start.github,
            plan_digest=start.plan_digest,
            source=start.source,
            shard=start.shard,
            options=start.options,
            limits=start.limits,
            jobs=start.jobs,
        )

    def _abandon(self, name: str, reason: str, at: datetime) -> None:
        if name in self.results or name not in self.selected:
            return
        self.waiting.pop(name, None)
        attempts = self._attempts.get(name, [])
        running = self.running.pop(name, None)
        if not attempts and not running:
            self.not_run[name] = reason
            return
        # A pass that was to be repeated is not yet the lane's pass.
        if running or attempts[-1].passed:
            cut = AttemptResult(
                attempt=len(attempts) + 1,
                status=STOPPED,
                recorded_outcome="cancelled",
                reason=reason,
                **_span(running.at if running else at, at),
            )
            self._attempts[name] = [*attempts, cut]
        self._conclude(name)

    def _conclude(self, name: str) -> None:
        lane, attempts = self.selected[name], self._attempts.pop(name)
        last = attempts[-1]
        stumble = next((attempt for attempt in attempts if attempt.outcome != "passed"), None)
        flaky = stumble if last.passed else None
        self.results[name] = LaneResult(
            name=name,
            command=lane.command,
            status=last.status,
            recorded_outcome="flaky" if flaky else last.outcome,
            reason=f"attempt {flaky.attempt}: {flaky.reason}" if flaky else last.reason,
            started_at=attempts[0].started_at,
            finished_at=last.finished_at,
            elapsed_seconds=round(sum(attempt.elapsed_seconds for attempt in attempts), 3),
            timed_out=last.timed_out,
            no_output_timed_out=last.no_output_timed_out,
            cases=last.cases,
            usage=last.usage,
            log_file=str(lane_log(self.folder, name)),
            rerun_command=rerun_command(name, self.start.options, self.start.registry_arguments),
            image=self._lane_images.get(name),
            image_kind=lane.image_kind,
            attempts=attempts,
            focused=lane.focused,
        )


def rerun_command(lane: str, options: RerunOptions, registry_arguments: list[str]) -> str:
    words = ["dockerlanes", "run", lane, *registry_arguments]
    for key, value in options.settings.items():
        words += [f"--{key}", value]
    for pool, limit in options.limits.items():
        words += ["--limit", f"{pool}={limit}"]
    for key, values in options.matrix.items():
        words += ["--matrix", f"{key}={','.join(values)}"]
    return shlex.join(words)


def _span(began: datetime, ended: datetime) -> dict[str, Any]:
    elapsed = round((ended - began).total_seconds(), 3)
    return {"started_at": began, "finished_at": ended, "elapsed_seconds": elapsed}
