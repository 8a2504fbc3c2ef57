"""Records what a run tests: each lane's inputs, and edits to the checkout while it runs."""

import os
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

import anyio

from dockerlanes.backends.built import Built
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.evidence.completeness import failed_tests, not_passed
from dockerlanes.inputs.checkout import Checkout, project_files
from dockerlanes.inputs.copies import Copies, copies_late, copy_lists
from dockerlanes.inputs.declared import Inputs, build_inputs, lane_inputs
from dockerlanes.inputs.fingerprint import COPIED_FILES, TEST_FILES, fingerprint
from dockerlanes.model.events import CheckoutChanged, LaneMeasured
from dockerlanes.model.jobs import Job
from dockerlanes.model.results import FailedCase, LaneResult
from dockerlanes.planning.critical_path import all_needs
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.store.record import RunRecord
from dockerlanes.util import globs, hashing

PREFLIGHT = "preflight"
_LEAST_PAUSE_SECONDS = 0.5
# In a large repository the pause grows, so that scanning takes this share of one core at most.
_SCAN_SHARE = 0.02
# File times come from a coarser clock than ours.
_CLOCK_TICK_SECONDS = 0.02
_FILES_NAMED = 20


class InputTracker:
    def __init__(
        self,
        run: RunEnvironment,
        plan: Plan,
        record: RunRecord,
        checkout: Checkout,
        files: Mapping[str, list[str]],
        supplied: set[str],
    ) -> None:
        self._run = run
        self._plan = plan
        self._record = record
        self._checkout = checkout
        self._files = files
        self._supplied = supplied
        self._changed: list[Path] = []
        self._scanned_at = checkout.read_at
        self._scanning = anyio.Lock()

    async def measure(self, name: str, built: Built) -> None:
        """Record the inputs of a lane that has ended, the files of its failed cases, and what it wrote."""
        lane = self._run.registry.lanes[name]
        if lane.reaches_host and name in self._run.outputs.wanted:
            await note_writes(self._run.copies)
        result, inputs = self._record.results.get(name), lane_inputs(self._run.registry, lane)
        if (
            result
            and not result.reused
            and (inputs.paths or inputs.needs or inputs.lanes or inputs.variables or lane.junit)
        ):
            self._run.emit(await anyio.to_thread.run_sync(self._measure, lane, inputs, result, built))

    def _measure(self, lane: Lane, inputs: Inputs, result: LaneResult, built: Built) -> LaneMeasured:
        run, copies = self._run, self._run.copies
        contents = built.identities(run.registry.with_needs(inputs.needs))
        contents |= {f"the output of {need}": run.outputs.digest(need)[:16] for need in inputs.lanes}
        if files := self._files.get(lane.name):
            contents[TEST_FILES] = hashing.digest({path: copies.hash(lane, path) for path in files})[:16]
        if copied := copies.digest(lane):
            contents[COPIED_FILES] = copied[:16]
        parts = fingerprint(inputs, contents, run.access.environ, run.is_secret).parts
        return LaneMeasured(
            lane=lane.name, inputs=dict(parts), failed_cases=self._failed_cases(lane, result) or None
        )

    def _failed_cases(self, lane: Lane, result: LaneResult) -> list[FailedCase]:
        """List the cases that failed now, and those that had failed before and have still not passed."""
        from dockerlanes.evidence.case_files import CaseFiles

        if result.passed:
            return []
        failed = not_passed(failed_tests(result.attempts), result.cases or [])
        before = self._record.selected[lane.name].must_pass or []
        found = {(case.classname, case.name): case for case in not_passed(before, result.cases or [])}
        if failed:
            root = self._run.registry.root
            known = self._files.get(lane.name) or project_files(root)
            files = CaseFiles(known)
            for case in failed:
                file = files.file_of(case)
                found[case.classname, case.name] = FailedCase(
                    name=case.name,
                    classname=case.classname,
                    file=file,
                    content=file and self._run.copies.hash(lane, file),
                )
        return list(found.values())

    async def watch(self) -> None:
        """Scan for edits of tracked files until cancelled."""
        took = 0.0
        while self._checkout.commit and self._still_read():
            await anyio.sleep(max(_LEAST_PAUSE_SECONDS, took / _SCAN_SHARE))
            began = anyio.current_time()
            await self.scan()
            took = anyio.current_time() - began

    def _still_read(self) -> bool:
        """Tell whether a job may yet read the checkout. Container lanes without mounts have their copies."""
        lanes = self._plan.selection.to_run
        return len(self._record.phases) <= len(self._plan.build_jobs) or any(map(_reads_checkout, lanes))

    async def scan(self) -> None:
        """Compare the tracked files with those at the start, and record a difference."""
        if not self._checkout.commit:
            return
        async with self._scanning:
            began = time.time()
            if found := await anyio.to_thread.run_sync(self._scan, self._scanned_at, abandon_on_cancel=True):
                self._changed, event = found
                self._run.emit(event)
            self._scanned_at = began

    def _scan(self, before: float) -> tuple[list[Path], CheckoutChanged] | None:
        # `git add` makes a file a tracked one without changing it.
        times = {path: _change_time(path) for path in self._checkout.changed_since()}
        changed = [
            path
            for path, at in times.items()
            if at is None or at >= self._checkout.read_at - _CLOCK_TICK_SECONDS
        ]
        if changed == self._changed:
            return None
        first = min((times[path] or before for path in changed if path not in self._changed), default=before)
        root = self._run.registry.root
        files = [os.path.relpath(path, root) for path in changed]
        event = CheckoutChanged(
            since=datetime.fromtimestamp(max(before, first), UTC),
            files=files[:_FILES_NAMED],
            readers=dict(self._readers(files)) if files else {},
        )
        return changed, event

    def _readers(self, files: list[str]) -> Iterator[tuple[str, list[str]]]:
        """List each job that reads one of the files from the checkout, with the lanes that depend on it."""
        registry, lanes = self._run.registry, self._plan.selection.to_run
        known: dict[tuple[str, ...], bool] = {}

        def touched(patterns: tuple[str, ...]) -> bool:
            if patterns not in known:
                matches = globs.matcher([os.path.normpath(each) for each in patterns])
                known[patterns] = any(
                    matches(path) for path in files if ".." in str(patterns) or path[:3] != "../"
                )
            return known[patterns]

        copiers = [
            lane.name for lane in lanes if not copies_late(lane) and any(map(touched, copy_lists(lane)))
        ]
        needed = all_needs(self._plan.jobs)

        def with_dependants(names: list[str]) -> list[str]:
            wanted = self._run.outputs.wanted.intersection(names)
            return names + [lane.name for lane in lanes if wanted & needed[lane.name]] if wanted else names

        yield PREFLIGHT, with_dependants(copiers)
        for lane in filter(_reads_checkout, lanes):
            inputs = lane_inputs(registry, lane)
            live = [each for each in inputs.paths if each.key == "mounts" or copies_late(lane)]
            if inputs.on_host or any(touched(each.patterns) for each in live):
                yield lane.name, with_dependants([lane.name])
        if not self._run.copies.rewritten.isdisjoint(files):
            for name in copiers:
                if not self._run.copies.is_unchanging(registry.lanes[name]):
                    yield name, with_dependants([name])
        for job in self._plan.build_jobs:
            reads = job.kind == "compose"
            if job.kind in ("image", "package") and job.subject not in self._supplied:
                inputs = build_inputs(registry, job.subject)
                reads = bool(inputs.unknown) or any(touched(each.patterns) for each in inputs.paths)
            if reads:
                yield job.name, [lane.name for lane in lanes if job.name in needed[lane.name]]
            elif runs_a_command(registry, job):
                # What changes before it ends is taken for its output.
                yield job.name, with_dependants([name for name in copiers if job.name in needed[name]])


async def note_writes(copies: Copies) -> None:
    """Find the copied files that a command has rewritten, as soon as it has ended."""
    if copies:
        # Before any wait, since the lanes that need it may be starting.
        copies.may_be_stale = True
        await anyio.to_thread.run_sync(copies.find_writes)


def runs_a_command(registry: Registry, job: Job) -> bool:
    """Tell whether a build runs a host command, which may write to the checkout."""
    return job.kind in ("image", "package") and job.subject in registry.built_by_commands([job.subject])


def _reads_checkout(lane: Lane) -> bool:
    return not lane.image or copies_late(lane) or any(each.mounts for each in (lane, *lane.services.values()))


def _change_time(path: Path) -> float | None:
    try:
        return path.lstat().st_ctime
    except OSError:
        return None
