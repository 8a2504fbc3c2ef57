"""Reads one JUnit report as a stream, and checks its totals against its cases."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dockerlanes.evidence import junit_cases
from dockerlanes.evidence.junit_cases import FAILURES, RETRIES, Element, ReportedCase
from dockerlanes.evidence.measurements import MOST_VALUES, Reading, is_number
from dockerlanes.evidence.xml_stream import MAX_TEXT_LENGTH, ReportError, parse

_SUITES = ("testsuites", "testsuite")
_OUTCOMES = {*FAILURES, *RETRIES, "skipped", "warning"}
# Java's and Go's runners list these for each suite.
_SYSTEM_PROPERTIES = ("java.", "jdk.", "sun.", "os.", "user.", "env.", "maven.", "surefire.", "go.")
_FAILSAFE = "failsafe-summary"
# pytest's suite can be renamed, but no other writer has these attributes in this order.
_PYTEST_ATTRIBUTES = ["name", "errors", "failures", "skipped", "tests", "time", "timestamp", "hostname"]
_SCRIPT = re.compile(r"(?:/.*|\S+)\.[cm]?[jt]sx?")
_TEST_FILE = re.compile(r".+\.(?:[cm]?[jt]sx?|bats|py|rb|php|feature|sh)")
# What runners call the failure of a teardown that several files may share. They blame the test that ran last.
_SHARED_TEARDOWN = re.compile(r'"after all" hook|^teardown_suite\b')
_Runner = Literal["pytest", "go", "jest", "node", "nextest"]
_RUNNERS_BY_TITLE: dict[str, _Runner] = {"jest tests": "jest", "nextest-run": "nextest"}
# Messages, or texts of failures, past this many characters in one report are left out, which bounds memory.
_MESSAGE_BUDGET = 20_000_000


@dataclass
class Report:
    cases: list[ReportedCase] = field(default_factory=list)
    # A failure that belongs to no case, such as that of a suite's hook.
    failure: str | None = None
    # Skips, and other tests, that the totals count and no case shows.
    unnamed_skips: int = 0
    unlisted: int = 0
    # It is Failsafe's summary, which never has cases.
    totals_only: bool = False
    # The cases of each suite that took longer than they did, and by how much: its hooks and imports.
    suite_overheads: list[tuple[list[ReportedCase], float]] = field(default_factory=list)
    runner: _Runner | None = None
    # A case failed in a teardown, which may be of something that only other files set up.
    teardown_failed: bool = False
    # Its numeric properties. That of a case is named CASE:NAME.
    readings: list[Reading] = field(default_factory=list)


def read_report(path: Path) -> Report:
    reader = _Reader()
    parse(path, reader)
    return reader.finish()


@dataclass(slots=True)
class _Suite:
    element: Element
    file: str | None
    # Where its cases start in the report's list.
    start: int
    own_cases: list[ReportedCase] = field(default_factory=list)
    # What it and the suites in it show, and what those count without showing.
    counts: Counter[str] = field(default_factory=Counter)
    from_go: bool = False


class _Reader:
    def __init__(self) -> None:
        self._report = Report()
        self._root = Element("", {})
        self._open: list[Element] = []
        self._suites: list[_Suite] = []
        # The element whose text is wanted, while it is the innermost one.
        self._reading: Element | None = None
        self._budget = self._details_budget = _MESSAGE_BUDGET
        self._from_mocha = False
        self._skips_shown = 0
        self._node_totals: dict[str, int] = {}
        self._from_node = False
        self._top_level: list[ReportedCase] = []
        # The own cases of each <testsuite>, with the names of the suites that lead to them.
        self._nested: list[tuple[tuple[str, ...], list[ReportedCase]]] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        element, self._reading = Element(tag, attributes), None
        if not self._open:
            if tag not in (*_SUITES, _FAILSAFE):
                raise ReportError("is not a JUnit report")
            self._root = element
        elif self._root.tag == _FAILSAFE or (
            tag in _OUTCOMES and self._open[-1].tag in ("testcase", *_SUITES)
        ):
            self._open[-1].children.append(element)
            self._reading = element
        elif tag == "property":
            self._read_property(element)
            if element.get("name") == "go.version":
                self._suites[-1].from_go = True
            elif element.get("name") in ("skip", "fixme") and len(self._open) > 2:
                self._open[-2].children.append(element)
        if tag in _SUITES:
            self._start_suite(element)
        self._open.append(element)

    def text(self, text: str) -> None:
        if self._reading and len(self._reading.text) < MAX_TEXT_LENGTH:
            self._reading.text += text

    def comment(self, text: str) -> None:
        # Node ends its report with totals in comments. They count some things that its cases do not show.
        if total := re.fullmatch(r" *(tests|suites|pass|fail|cancelled|skipped|todo) (\d{1,9}) *", text):
            self._node_totals[total[1]] = int(total[2])
        self._from_node |= text.lstrip().startswith("duration_ms ")

    def end(self, tag: str) -> None:
        element, self._reading = self._open.pop(), None
        if tag == "testcase" and self._suites:
            self._end_case(element, self._suites[-1])
        elif tag in _SUITES:
            self._end_suite(self._suites.pop())

    def finish(self) -> Report:
        report = self._report
        if self._root.tag == _FAILSAFE:
            return Report(failure=_failsafe_failure(self._root), totals_only=True)
        report.runner = report.runner or _RUNNERS_BY_TITLE.get(self._root.get("name"))
        if self._from_node:
            report.runner = "node"
            self._apply_node_totals()
        report.cases = [case for case in report.cases if not case.dropped]
        return report

    def _read_property(self, element: Element) -> None:
        name, value = element.get("name"), element.get("value").strip()
        owner = next(each for each in reversed(self._open) if each.tag != "properties")
        if owner.tag == "testcase":
            name = name and f"{owner.get('name')}:{name}"
        elif name.startswith(_SYSTEM_PROPERTIES):
            return
        if name and is_number(value) and len(self._report.readings) <= MOST_VALUES:
            self._report.readings.append((name, value, None))

    def _fail(self, why: str) -> None:
        self._report.failure = self._report.failure or why

    def _start_suite(self, element: Element) -> None:
        name = element.get("name")
        file = (
            element.get("file") or element.get("filepath") or (name if _TEST_FILE.fullmatch(name) else None)
        )
        if self._suites and name == "Root Suite":
            # Cypress names the file only on this suite, which stands beside the others.
            self._from_mocha, self._suites[-1].file = True, file
        self._from_mocha |= element.tag == "testsuites" and name == "Mocha Tests"
        inherited = self._suites[-1].file if self._suites else None
        self._suites.append(_Suite(element, file or inherited, len(self._report.cases)))

    def _end_case(self, element: Element, suite: _Suite) -> None:
        case, counts = junit_cases.read_case(element, suite.file), suite.counts
        if not case.name and case.outcome == "passed":
            self._fail("a test was interrupted before it had a result")
            return
        # GoogleTest, bats and Surefire write a set-up that failed or was skipped as a case with no name.
        case.name = case.name or case.classname or suite.element.get("name")
        counts["cases"] += 1
        if element.children or case.outcome != "passed":
            tags = [child.tag for child in element.children]
            retries = sum(tag in RETRIES for tag in tags)
            counts["retries"] += retries
            counts["failures"] += retries + max(
                sum(tag in FAILURES for tag in tags), case.outcome == "failed"
            )
            counts["skips"] += max(tags.count("skipped"), case.outcome == "skipped")
            self._report.teardown_failed |= case.outcome == "failed" and (
                bool(_SHARED_TEARDOWN.search(case.name))
                or any(child.get("message").startswith("failed on teardown") for child in element.children)
            )
            self._budget -= len(case.message or "")
            case.message = case.message if self._budget > 0 else None
            self._details_budget -= len(case.details or "")
            case.details = case.details if self._details_budget > 0 else None
        elif "DISABLED_" in case.name or "DISABLED_" in case.classname:
            # GoogleTest counts it as disabled even when it was told to run it.
            counts["disabled but run"] += 1
        suite.own_cases.append(case)
        self._report.cases.append(case)

    def _end_suite(self, suite: _Suite) -> None:
        element, counts = suite.element, suite.counts
        name = element.get("name")
        title = f"suite {name}".strip()
        for child in element.children:
            if child.tag in FAILURES:
                self._fail(f"{title} failed")
            elif child.tag == "skipped":
                counts["skips"] += 1
                self._report.cases.append(
                    ReportedCase(title, "", suite.file, "skipped", reason=child.message)
                )
        if element.number("failures") + element.number("errors") > counts["failures"]:
            self._fail(f"{title} counts failures that none of its cases shows")
        disabled = element.number("disabled") - counts["disabled but run"]
        skips = int(max(disabled, *map(element.number, ("skipped", "skips", "ignored"))))
        counts["unnamed skips"] = max(counts["unnamed skips"], skips - counts["skips"])

        if self._from_pytest(element):
            # Its total counts subtests and leaves out retries, so it says nothing about missing cases.
            junit_cases.merge_pytest_tries(
                suite.own_cases, retried=element.number("tests") != counts["cases"]
            )
            counts["pytest suites"] += 1
            self._report.runner = "pytest"
        elif suite.from_go:
            self._report.runner = "go"
            junit_cases.merge_go_tries(suite.own_cases)
        else:
            junit_cases.merge_method_tries(suite.own_cases, name)
        if suite.own_cases and not counts["pytest suites"] and counts["cases"] == len(suite.own_cases):
            extra = element.number("time") - sum(case.seconds for case in suite.own_cases)
            self._report.suite_overheads += [(suite.own_cases, extra)] if extra > 0 else []
        # Mocha's total includes the tests that --grep left out.
        if element.get("tests").isdecimal() and not (counts["pytest suites"] or self._from_mocha):
            self._check_test_total(suite, skips)

        if self._suites:
            self._nested.append(
                ((*(each.element.get("name") for each in self._suites[1:]), name), suite.own_cases)
            )
            self._suites[-1].counts.update(counts)
        else:
            self._top_level, self._skips_shown = suite.own_cases, counts["skips"]
            self._report.unnamed_skips = counts["unnamed skips"]
            self._report.unlisted = max(counts["unlisted"] - counts["unnamed skips"], 0)

    def _from_pytest(self, suite: Element) -> bool:
        named = suite.get("name") == "pytest" or self._root.get("name") == "pytest tests"
        return named or list(suite.attributes) == _PYTEST_ATTRIBUTES

    def _check_test_total(self, suite: _Suite, skips: int) -> None:
        counts, total = suite.counts, int(suite.element.number("tests"))
        # Some versions of Surefire count each try.
        counts["unlisted"] = max(counts["unlisted"], total - counts["cases"] - counts["retries"])
        counts["totals"] += 1
        # Others count only the last round of tries or leave out nested classes, and bats lists each try.
        undercounts = (
            counts["retries"]
            or "surefire" in self._root.get("xsi:noNamespaceSchemaLocation")
            or (suite.file or "").endswith(".bats")
        )
        uncounted = counts["cases"] - total - max(counts["skips"] - skips, 0)
        if uncounted <= 0 or undercounts or counts["totals"] > 1:
            return
        # jest-junit writes a todo as a pass that took no time. Only the total gives it away.
        reason = "todo" if self._root.get("name") == "jest tests" else "not counted by its suite"
        for case in self._report.cases[suite.start :]:
            if case.outcome == "passed" and not (total and case.seconds):
                case.outcome, case.reason = "skipped", reason

    def _apply_node_totals(self) -> None:
        report, totals = self._report, self._node_totals
        shown = sum(case.outcome == "failed" for case in report.cases)
        if totals.get("fail", 0) + totals.get("cancelled", 0) > shown:
            self._fail("a test failed or was cancelled outside its subtests")
        skips = totals.get("skipped", 0) + totals.get("todo", 0)
        report.unnamed_skips = max(report.unnamed_skips, skips - self._skips_shown)
        for case in report.cases:
            # Node escapes a double quote twice.
            case.name = case.name.replace("&quot;", '"')
        for names, cases in self._nested:
            suites = tuple(name.replace("&quot;", '"') for name in names)
            for case in cases:
                # A test with subtests is written as a suite too, but is not counted as one.
                case.suites, case.maybe_subtest = suites, len(self._nested) > totals.get("suites", 0)
        # A file that has no tests, or that crashed, is written as a case.
        for case in self._top_level:
            if _SCRIPT.fullmatch(case.name) or (case.file or "").endswith(f"/{case.name}"):
                case.file, case.dropped = case.file or case.name, case.outcome == "passed"
        # A suite with no tests is written as a passing case too, but is not in the total.
        if totals.get("pass", math.inf) <= sum(case.dropped for case in self._top_level):
            for case in report.cases:
                case.dropped |= case.outcome == "passed"


def _failsafe_failure(summary: Element) -> str | None:
    values = summary.attributes | {child.tag: child.text.strip() for child in summary.children}
    if values.get("timeout") == "true":
        return "the tests timed out"
    if values.get("failureMessage"):
        return values["failureMessage"]
    failed = any(values.get(key, "") not in ("", "0") for key in ("errors", "failures"))
    # 254 stands for a module with no tests.
    failed |= values.get("result", "") not in ("", "null", "0", "254")
    return "it counts failures" if failed else None
