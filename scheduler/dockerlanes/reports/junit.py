"""Renders a run as JUnit XML: one case for each lane, and a suite for each lane's own test cases."""

from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dockerlanes.model.results import Case, LaneResult, Summary, iso
from dockerlanes.reports import summary_text
from dockerlanes.reports.summary_text import Problem
from dockerlanes.util.text import plain

_SUITE = "dockerlanes"
_LANES = f"{_SUITE}.lanes"
_CASE_TAGS = {"failed": "failure", "flaky": "flakyFailure", "skipped": "skipped"}


def render(summary: Summary, folder: Path) -> str:
    seconds = f"{summary_text.wall_seconds(summary):.3f}"
    root = Element("testsuites", name=_SUITE, time=seconds)
    suite = _add(root, "testsuite", name=_SUITE, time=seconds, timestamp=iso(summary.started_at))
    properties = _add(suite, "properties")
    for name, value in (("status", summary.status), ("runId", summary.run_id), ("shard", summary.shard)):
        if value:
            _add(properties, "property", name=name, value=value)
    problems = summary_text.problems(summary)
    lines = summary_text.tail_lines_each(len(problems))
    for phase in summary.phases:
        if phase.status != "passed":
            case = _case(suite, f"{_SUITE}.builds", phase.name, phase.elapsed_seconds)
            _add_problem(case, "error", Problem.of_phase(phase), folder, lines)
    for lane in summary.lanes:
        _add_lane(suite, lane, folder, lines)
        if lane.cases:
            _add_cases(root, lane, lane.cases)
    for label, omitted in (("not run", summary.not_run), ("skipped", summary.skipped)):
        for each in omitted:
            _add(_case(suite, _LANES, each.name), "skipped", message=f"{label}: {each.reason}")
    # Readers count a skip as green, so a run that no lane failed needs a red case of its own.
    if summary.status != "passed" and (summary.reason or not problems):
        message = summary.reason or summary_text.describe_counts(summary)
        _add(_case(suite, _SUITE, "run"), "error", type=summary.status, message=message)
    if summary.leftovers:
        case = _case(suite, _SUITE, "cleanup")
        _add(case, "error", "\n".join(summary.leftovers), type="leftovers", message="could not remove")
    for group in (root, *root):
        _add_totals(group)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: plain(value) for name, value in attributes.items()})
    element.text = plain(text)
    return element


def _case(suite: Element, classname: str, name: str, seconds: float = 0) -> Element:
    return _add(suite, "testcase", classname=classname, name=name, time=f"{seconds:.3f}")


def _add_lane(suite: Element, lane: LaneResult, folder: Path, lines: int) -> None:
    case = _case(suite, _LANES, lane.name, lane.elapsed_seconds)
    if not lane.passed:
        tag = "error" if lane.outcome in ("error", "cancelled") else "failure"
        _add_problem(case, tag, Problem.of_lane(lane), folder, lines)
    if lane.outcome == "passed" and (reused := summary_text.reuse_text(lane)):
        _add(case, "system-out", reused)
    # Surefire's elements for earlier attempts, which the common readers know.
    earlier = "flakyFailure" if lane.passed else "rerunFailure"
    for attempt in lane.attempts[:-1]:
        if not attempt.passed:
            message = f"attempt {attempt.attempt}: {summary_text.reason_of(attempt)}"
            _add(case, earlier, type=attempt.outcome, message=message)
    if lane.passed and lane.outcome == "flaky":
        if not len(case):
            _add(case, earlier, type="flaky", message=summary_text.reason_of(lane))
        _add(case, "system-out", f"flaky: {summary_text.reason_of(lane)}")


def _add_problem(case: Element, tag: str, problem: Problem, folder: Path, lines: int) -> None:
    rerun = problem.rerun_command and f"Rerun: {problem.rerun_command}"
    cases = "\n".join(problem.case_lines(len(problem.cases)))
    text = "\n\n".join(filter(None, [problem.reason, cases, rerun, problem.tail(folder, lines)]))
    _add(case, tag, text, type=problem.outcome, message=problem.reason)


def _add_cases(root: Element, lane: LaneResult, cases: list[Case]) -> None:
    suite = _add(root, "testsuite", name=lane.name, time=f"{lane.elapsed_seconds:.3f}")
    for found in cases:
        # Lanes of a matrix report the same cases, and readers merge those of one name.
        classname = f"{lane.name}.{found.classname}" if found.classname else lane.name
        case = _case(suite, classname, found.name, found.elapsed_seconds)
        if found.path:
            case.attrib |= {"file": plain(found.path)} | ({"line": str(found.line)} if found.line else {})
        if tag := _CASE_TAGS.get(found.outcome):
            rerun = found.rerun_command and f"Rerun: {found.rerun_command}"
            text = "\n\n".join(filter(None, [found.details, rerun]))
            _add(case, tag, text, message=found.message or found.outcome)


def _add_totals(group: Element) -> None:
    tags = Counter(element.tag for element in group.iter())
    totals = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    group.attrib |= {total: str(tags[tag]) for total, tag in totals.items()}
