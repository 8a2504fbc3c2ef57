"""What a report has to show when the lane was narrowed to some files, one case or arguments."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.evidence.completeness import is_test
from dockerlanes.evidence.declarations import absent_files
from dockerlanes.evidence.expected_cases import matcher, names_of
from dockerlanes.evidence.junit_cases import ReportedCase
from dockerlanes.evidence.selectors import is_asked_for, selector_of
from dockerlanes.model.results import PASSING, Case, Focus

_NAMES_COMPARED = 1000
_PATTERN_SYNTAX = re.compile(r"[][(){}*?+^$|\s]")


@dataclass(frozen=True)
class Scope:
    """What an attempt was asked to run. The functions read the disk, and most attempts need neither."""

    root: Path
    # The lane's files in this run, and those of them that this attempt was given.
    files: Sequence[str]
    given: Sequence[str]
    focus: Focus | None
    # The files of the whole lane or split.
    list_lane_files: Callable[[], Sequence[str]]
    takes_case: Callable[[], bool]
    takes_files: Callable[[], bool] = bool

    @property
    def filters_cases(self) -> bool:
        return bool(self.focus and self.focus.filters_cases)

    @cached_property
    def _lane_files(self) -> Sequence[str]:
        return self.list_lane_files()

    @cached_property
    def _index(self) -> CaseFiles:
        return CaseFiles(self._lane_files)

    @cached_property
    def _selectable(self) -> bool:
        return bool(self.files) and self.takes_case()

    def select(self, listed: list[ReportedCase]) -> tuple[list[ReportedCase], list[ReportedCase]]:
        """Return the cases that count, and those of them that were asked for.

        Jest and Node list the cases that a filter left out as skipped.
        """
        if not self.filters_cases:
            return listed, listed
        ran = [case for case in listed if case.outcome != "skipped"]
        if not (self.focus and (asked := self.focus.case)):
            return ran, ran
        file = self.files[0]
        selected = [
            case
            for case in listed
            if is_asked_for(case, file, asked) and self._index.file_of(case) in (file, None)
        ]
        return ran + [case for case in selected if case.outcome == "skipped"], selected

    def case_problem(
        self, listed: Sequence[ReportedCase], selected: Sequence[ReportedCase], mask: Callable[[str], str]
    ) -> str | None:
        """Say so if the report does not show the files or the case that were asked for."""
        if self.focus and self.focus.files and not self.focus.case:
            ran = set(map(self._index.file_of, listed))
            ignored = ran and None not in ran and ran.isdisjoint(self.files)
            return (
                "the report has only cases of other files; give the runner $LANE_FILES" if ignored else None
            )
        if not (self.focus and self.focus.case) or any(case.outcome in PASSING for case in selected):
            return None
        file, asked = self.files[0], mask(self.focus.case)
        if selected:
            return f"the test case {asked!r} did not pass" + (
                " but was skipped" if selected[0].outcome == "skipped" else ""
            )
        names = {mask(selector_of(case, file)) for case in listed[:_NAMES_COMPARED]} - {asked}
        hint = "".join(f"; did you mean {name!r}?" for name in get_close_matches(asked, names, 1))
        return f"the report has no test case named {asked!r} in {file}{hint}"

    def file_problem(self, listed: Sequence[ReportedCase], mask: Callable[[str], str]) -> str | None:
        """Name a given file that has no case, if its name may be why. Other files may rightly have none."""
        unusual = set(filter(_PATTERN_SYNTAX.search, self.given))
        if self.filters_cases or not unusual or not self.takes_files():
            return None
        ran = set(map(self._index.file_of, listed))
        absent = unusual - ran
        if None in ran:
            absent &= absent_files(listed, self.given, self.root)
        if not absent:
            return None
        return (
            f"the report has no test of {mask(min(absent))}, whose name the shell or the test runner may have read "
            'as a pattern; see "Unusual file names" in the manual'
        )

    def expected(self, patterns: Sequence[str], selected: Sequence[ReportedCase]) -> Sequence[str]:
        """Return the entries of `expect-cases` that are about the selected files and cases."""
        if (
            not patterns
            or not self.focus
            or (not self.filters_cases and len(self.files) == len(self._lane_files))
        ):
            return patterns
        names = {name for case in selected for name in names_of(case)}

        def is_selected(pattern: str) -> bool:
            of_class = Case(name="", classname=pattern.partition("[")[0].rpartition(".")[0], outcome="passed")
            in_files = not self.filters_cases and self._index.file_of(of_class) in self.files
            return in_files or any(map(matcher([pattern]), names))

        return [each for each in patterns if each.startswith("!") or is_selected(each)]

    def selector(self, case: ReportedCase, mask: Callable[[str], str]) -> str | None:
        """Return the CASE that runs a failed or flaky case alone, if one can be pasted."""
        if case.outcome not in ("failed", "flaky") or not is_test(case) or not self._selectable:
            return None
        file = self._index.file_of(case)
        selector = file and selector_of(case, file)
        return selector if selector and selector.isprintable() and mask(selector) == selector else None


NO_SCOPE = Scope(Path(), (), (), None, tuple, bool)
