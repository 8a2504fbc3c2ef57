"""Reads the outcome of one <testcase> element, and merges the elements that are tries of the same test."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

FAILURES = ("failure", "error", "rerunFailure", "rerunError")
RETRIES = ("flakyFailure", "flakyError")

# GoogleTest, CTest, Ginkgo and behave give the outcome in an attribute.
_FAILED = {"fail", "failed", "failure", "error", "timedout", "panicked", "interrupted", "aborted"}
_NOT_RUN = {"notrun", "disabled", "skipped", "suppressed", "ignored", "pending", "todo", "untested"}
# What pytest (for a whole module), Go and GoogleTest put around the reason for a skip.
_WRAPPED_REASONS = (
    re.compile(r"""\(.{1,4096}?, \d+, ['"]Skipped: (.*)['"]\)\Z"""),
    re.compile(r"(?s)(?=.*--- SKIP)(?:.*\.go:\d+: (.*?)(?:--- SKIP|\Z)|=== RUN)"),
    re.compile(r"(?s)\S+\.(?:c|cc|cpp|cxx|h|hpp):\d+(?:\n(.*))?\Z"),
)


@dataclass(slots=True)
class Element:
    """An XML element, with only those children and that text which bear on an outcome."""

    tag: str
    attributes: dict[str, str]
    text: str = ""
    children: list["Element"] = field(default_factory=list)

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")

    def number(self, attribute: str) -> float:
        try:
            number = float(self.attributes.get(attribute, "0").replace(",", ""))
        except ValueError:
            return 0
        return number if 0 < number < math.inf else 0

    @property
    def message(self) -> str | None:
        return (self.get("message") or self.text).strip() or None


@dataclass(slots=True)
class ReportedCase:
    """A case as the report has it: not masked, and much smaller than a stored one."""

    name: str
    classname: str = ""
    file: str | None = None
    outcome: Literal["passed", "flaky", "failed", "skipped"] = "passed"
    seconds: float = 0
    message: str | None = None
    # The text of its failure, and the line where the test begins.
    details: str | None = None
    line: int | None = None
    # Why it was skipped, without what the runner wrote around that.
    reason: str | None = None
    # It ran and failed as its author expected: no pass, but it needs no entry in allow-skips.
    expected_failure: bool = False
    # It is another try of a case, or no test at all.
    dropped: bool = False
    # In Node's reports: the suites around it, outermost first, and whether any may be a test with subtests.
    suites: tuple[str, ...] = ()
    maybe_subtest: bool = False


def read_case(element: Element, file: str | None) -> ReportedCase:
    name, file = element.get("name"), element.get("file") or element.get("filepath") or file
    case = ReportedCase(name, element.get("classname"), file, seconds=element.number("time"))
    states = {element.get("status").lower(), element.get("result").lower()}
    failures = [child for child in element.children if child.tag in FAILURES]
    skips = [child for child in element.children if child.tag == "skipped"]
    # Node's todo tests are allowed to fail.
    if any(skip.get("type") == "todo" for skip in skips):
        failures = []
    if failures and all(failure.get("type").endswith("RiskyTestError") for failure in failures):
        # PHPUnit 9 exits 0 for a test that asserts nothing, but writes it as an error.
        case.outcome, case.reason, case.message = "skipped", "risky", failures[0].message
    elif failures or states & _FAILED:
        case.outcome = "failed"
        if failures:
            _read_failure(case, failures[0], element)
    elif skips or states & _NOT_RUN:
        _read_skip(case, skips, element)
    for child in element.children if case.outcome == "passed" else ():
        if child.tag in RETRIES and case.outcome == "passed":
            case.outcome = "flaky"
            _read_failure(case, child, element)
        elif child.tag == "warning" and name == "Warning":
            # PHPUnit 9 puts this case in the place of tests that it could not run.
            case.outcome, case.reason = "skipped", child.message
    return case


def _read_failure(case: ReportedCase, failure: Element, element: Element) -> None:
    case.message = failure.message
    case.details = failure.text.strip("\n").rstrip() or None
    if re.fullmatch(r"[0-9]{1,9}", line := element.get("line")):
        # pytest counts from 0.
        case.line = int(line) + (case.file or "").endswith(".py") or None


def _read_skip(case: ReportedCase, skips: list[Element], element: Element) -> None:
    case.outcome = "skipped"
    if not skips:
        return
    skip = min(skips, key=_is_expected_failure)
    case.message, case.expected_failure = skip.message, _is_expected_failure(skip)
    reason = skip.text.strip() if skip.message == "collection skipped" and skip.text else skip.message or ""
    if wrapped := next(filter(None, (pattern.match(reason) for pattern in _WRAPPED_REASONS)), None):
        reason = (wrapped[1] or "").strip()
    elif reason == "true":
        # Node's word for no reason.
        reason = ""
    # Playwright gives the reason in a property.
    annotations = (child.get("value") for child in element.children if child.tag == "property")
    todo = "todo" if skip.get("type") == "todo" else None
    case.reason = reason or next(filter(None, annotations), todo)


def _is_expected_failure(skip: Element) -> bool:
    return skip.get("type").lower().endswith("xfail") and not skip.get("message").startswith("[NOTRUN]")


def merge_pytest_tries(cases: list[ReportedCase], *, retried: bool) -> None:
    """Keep the worst case of each name. pytest-rerunfailures writes a failed try as if it had passed."""
    for tries in _repeated(cases):
        worst = min(reversed(tries), key=lambda case: (case.outcome != "failed", case.outcome != "skipped"))
        _keep(worst, tries)
        if retried and worst.outcome == "passed":
            worst.outcome = "flaky"


def merge_go_tries(cases: list[ReportedCase]) -> None:
    """Merge what `gotestsum --rerun-fails` ran again."""
    groups = _repeated(cases)
    parents = {case.name.partition("/")[0] for case in cases if "/" in case.name}
    for tries in groups:
        # A retry stops at the first pass, so two passes of a plain test mean `-count`.
        if tries[0].name.partition("/")[0] not in parents and sum(t.outcome == "passed" for t in tries) > 1:
            return
    _merge_retries(groups)


def merge_method_tries(cases: list[ReportedCase], suite: str) -> None:
    """Merge what Gradle ran again. Display names can repeat in a class, but a method's signature cannot."""
    methods = [case for case in cases if case.classname == suite and re.fullmatch(r"\w+\(\)", case.name)]
    groups = _repeated(methods)
    _merge_retries(tries for tries in groups if all(case.outcome == "failed" for case in tries[:-1]))


def _merge_retries(groups: Iterable[list[ReportedCase]]) -> None:
    for tries in groups:
        first, last = tries[0], tries[-1]
        if first.outcome == "failed" and last.outcome in ("passed", "failed"):
            _keep(last, tries)
            if last.outcome == "passed":
                last.outcome, last.message, last.details = "flaky", first.message, first.details


def _repeated(cases: list[ReportedCase]) -> list[list[ReportedCase]]:
    by_name: dict[tuple[str, str], list[ReportedCase]] = {}
    for case in cases:
        by_name.setdefault((case.classname, case.name), []).append(case)
    return [same for same in by_name.values() if len(same) > 1]


def _keep(kept: ReportedCase, tries: list[ReportedCase]) -> None:
    for case in tries:
        case.dropped = case is not kept
