"""Reads what an attempt has left: judges its JUnit reports, and gathers its measurements."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from dockerlanes.backends import artifacts
from dockerlanes.backends.protocol import Verdict, error
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.evidence import measurements
from dockerlanes.execution import rules
from dockerlanes.inputs.lane_files import FileFinder
from dockerlanes.model.results import Case, Measurement
from dockerlanes.registry.commands import case_problem, has_later_check, shell_texts, takes_files
from dockerlanes.secrets.masking.masker import MASK

if TYPE_CHECKING:
    from dockerlanes.evidence.by_file import FileEvidence


class AttemptEvidence:
    def __init__(self) -> None:
        # The attempt's last output, and then what is wrong with its reports.
        self.tail = ""
        # A service crashed or `cleanup` failed, which the verdict on a failed `run` does not show.
        self.has_second_fault = False
        self.cases: list[Case] | None = None
        self.by_file: FileEvidence | None = None
        self.measured: list[Measurement] = []
        self._readings: list[measurements.Reading] = []

    async def judge(self, spec: AttemptSpec, files: Sequence[str], verdict: Verdict) -> Verdict:
        """Return the verdict as the reports change it. `files` are all of the lane's test files."""
        lane = spec.lane
        if not lane.junit:
            return verdict
        from dockerlanes.evidence.focused import Scope
        from dockerlanes.evidence.judge import judge
        from dockerlanes.execution.case_locations import locate_cases

        # In the workdir only `run` counts: the other steps may restore an old report, as `git checkout` would.
        folders = [spec.inbox("artifacts"), spec.inbox("container"), spec.inbox("run")]
        reports = await anyio.to_thread.run_sync(artifacts.find_reports, folders, lane.junit)
        mask = spec.run.masker.text
        root = spec.run.registry.root
        scope = Scope(
            root,
            files,
            spec.files,
            spec.focus,
            list_lane_files=lambda: FileFinder(root).files(lane.files),
            takes_case=lambda: not case_problem(lane, root),
            takes_files=lambda: takes_files(lane, root),
        )
        # A part may have been dealt only files without tests. The split as a whole must still pass a case.
        is_dealt = bool(lane.part and spec.files)
        found_none = is_dealt and rules.found_no_tests(verdict)
        may_be_empty = found_none or (is_dealt and all(each.endswith("_test.go") for each in spec.files))
        judged = partial(
            judge, require_expected=not lane.part, may_be_empty=may_be_empty, scope=scope, output=self.tail
        )
        evidence = await anyio.to_thread.run_sync(judged, reports, lane.expect_cases, lane.allow_skips, mask)
        found_none = found_none and evidence.is_from_pytest and not has_later_check(lane, root)
        if found_none or (scope.filters_cases and not evidence.cases):
            verdict = rules.nothing_selected_verdict(verdict, evidence.problem)
        self.cases, self.by_file = evidence.cases, evidence.by_file
        if self.by_file and lane.part and evidence.has_failed_cases:
            hidden = await anyio.to_thread.run_sync(
                self._may_hide_a_failure, spec, files, self.by_file.failed
            )
            if hidden:
                # No file is known to be free of it.
                self.by_file = self.by_file._replace(seconds={}, unfinished=None)
        self._readings += evidence.readings
        if evidence.has_failed_cases or evidence.flaky:
            await anyio.to_thread.run_sync(locate_cases, evidence.cases, lane, files, spec.run.registry)
        if verdict.passed and evidence.problem:
            self.tail += f"\n{evidence.problem}"
        return rules.evidence_verdict(
            verdict, evidence.problem, evidence.flaky, cases_failed=evidence.has_failed_cases
        )

    def _may_hide_a_failure(self, spec: AttemptSpec, files: Sequence[str], failed_files: list[str]) -> bool:
        """Tell whether more may have gone wrong than the failed cases show. It blocks."""
        from dockerlanes.evidence.unreported_checks import may_hide_a_check
        from dockerlanes.inputs.runner_configuration import RunnerConfiguration

        lane, root = spec.lane, spec.run.registry.root
        if self.has_second_fault or has_later_check(lane, root):
            return True
        commands = "\n".join([*shell_texts(lane, root), *lane.env.values()])
        configuration = RunnerConfiguration(files).files(root)
        return may_hide_a_check(root, self.tail, commands, configuration, failed_files)

    async def read_measurements(self, spec: AttemptSpec, verdict: Verdict) -> Verdict:
        """Gather the values. One that cannot be read makes a pass an error, since it may be the regression."""
        for source in artifacts.SOURCES[: 2 if spec.lane.image else 1]:
            if os.path.lexists(file := f"{spec.inbox(source)}/{measurements.FILE_NAME}"):
                readings, problem = await anyio.to_thread.run_sync(measurements.read_lines, Path(file))
                self._readings[:0] = readings
                if problem and verdict.passed:
                    verdict = error(problem)
                if readings and self.by_file:
                    # A line belongs to no file, so nothing tells which ones a retry of some files would renew.
                    self.by_file = self.by_file._replace(unfinished=None)
        if self._readings[measurements.MOST_VALUES :]:
            spec.run.notice(
                f"{spec.lane.name}: only its first {measurements.MOST_VALUES:,} measurements count"
            )
        if kept := self._readings[: measurements.MOST_VALUES]:
            mask = spec.run.masker.text
            self.measured = await anyio.to_thread.run_sync(measurements.masked, kept, mask, MASK.decode())
        return verdict
