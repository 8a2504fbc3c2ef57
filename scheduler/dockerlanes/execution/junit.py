"""Read one JUnit report, as test runners really write it."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from dockerlanes.errors import SetupError
from dockerlanes.store.results import Case

MAX_REPORT_BYTES = 32 * 1024 * 1024

_FAILURES = ("failure", "error", "rerunFailure", "rerunError")
_RETRIES = ("flakyFailure", "flakyError")
# GoogleTest and CTest say so in an attribute.
_NOT_RUN = ("notrun", "disabled", "skipped")
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,80}encoding=["']([\w-]+)""")
_FORBIDDEN = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"
# Any & but those that begin one of XML's five entities.
_AMPERSAND = r"(?s)<!\[CDATA\[.*?(?:\]\]>|\Z)|&(?!(?:lt|gt|amp|quot|apos);)(?:#(\d{1,8}|x[\da-fA-F]{1,8});)?"
_SCRIPT = re.compile(r"(?:/.*|\S+)\.[cm]?[jt]sx?")


class ReportError(SetupError):
    """Its message goes on from the report's name."""


class Report(NamedTuple):
    cases: list[Case]
    # A failure that belongs to no case, such as that of a suite's hook.
    suite_failure: str | None


def read_report(path: Path) -> Report:
    root, comments = _parse(_text(path))
    if root.tag not in ("testsuites", "testsuite"):
        raise ReportError("is not a JUnit report")
    # Node ends its report with totals in comments. They count some things that its cases do not show.
    totals = {
        match[1]: int(match[2]) for text in comments if (match := re.fullmatch(r"(\w+) (\d{1,9})", text))
    }
    from_node = any(text.startswith("duration_ms ") for text in comments)
    cases = _node_cases(root, totals) if from_node else [c for e in root.iter() for c in _cases(root, e)]
    failure = next(filter(None, map(_suite_failure, root.iter())), None)
    if from_node and totals.get("fail", 0) + totals.get("cancelled", 0):
        failure = failure or "a test failed or was cancelled outside its subtests"
    return Report(cases, failure)


def _text(path: Path) -> str:
    if not path.is_file():
        raise ReportError("is not a file")
    try:
        if path.stat().st_size > MAX_REPORT_BYTES:
            raise ReportError(f"is over the limit of {MAX_REPORT_BYTES // 2**20} MB")
        content = path.read_bytes()
    except OSError as error:
        raise ReportError(f"cannot be read: {error.strerror}") from None
    encoding = json.detect_encoding(content)
    text = content.decode(encoding, errors="replace")
    declared = _DECLARED_ENCODING.match(content)
    # Some writers declare an encoding that they do not use, so valid UTF-8 is taken as such.
    if declared and "\ufffd" in text:
        with suppress(LookupError, ValueError):
            text = content.decode(declared[1].decode())
    if not text.strip():
        raise ReportError("is empty")
    text = re.sub(r"\A\s*<\?xml[^>]*>", "", text)
    return re.sub(_AMPERSAND, _mend_ampersand, re.sub(_FORBIDDEN, "\ufffd", text))


def _mend_ampersand(match: re.Match[str]) -> str:
    if not match[1]:
        return "&amp;" if match[0] == "&" else match[0]
    code = int(match[1][1:], 16) if match[1].startswith("x") else int(match[1])
    return "\ufffd" if code > 0x10FFFF or re.match(_FORBIDDEN, chr(code)) else match[0]


def _parse(text: str) -> tuple[Element, list[str]]:
    def refuse(*_: object) -> NoReturn:
        raise ReportError("declares XML entities, which are not read")

    tree, parser = TreeBuilder(), expat.ParserCreate()
    comments: list[str] = []
    parser.buffer_text = True
    parser.StartElementHandler = tree.start
    parser.EndElementHandler = tree.end
    parser.CharacterDataHandler = tree.data
    parser.CommentHandler = lambda comment: comments.append(comment.strip())
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise ReportError(f"is cut short or not XML ({error})") from None
    return tree.close(), comments


def _cases(root: Element, suite: Element) -> Iterator[Case]:
    cases = [_case(element) for element in suite.findall("testcase")]
    from_pytest = root.get("name") == "pytest tests" or suite.get("name") == "pytest"
    if not (from_pytest or 0 < _number(suite, "tests") < len(cases)):
        yield from cases
        return
    # pytest-rerunfailures writes each failed try as one more case, with no sign that it failed.
    tries: dict[tuple[str, str], list[Case]] = {}
    for case in cases:
        tries.setdefault((case.classname, case.name), []).append(case)
    for same in tries.values():
        case = min(reversed(same), key=lambda case: (case.outcome != "failed", case.outcome != "skipped"))
        if len(same) > 1 and case.outcome == "passed":
            case.outcome = "flaky"
        yield case


def _node_cases(root: Element, totals: dict[str, int]) -> list[Case]:
    cases, empty_files = [], 0
    top_level = set(root)
    for element in root.iter("testcase"):
        case = _case(element)
        # Node escapes a double quote twice.
        case.name = case.name.replace("&quot;", '"')
        is_file = _SCRIPT.fullmatch(case.name) or element.get("file", "").endswith(f"/{case.name}")
        if case.outcome == "passed" and element in top_level and is_file:
            empty_files += 1
        else:
            cases.append(case)
    # A suite with no tests is written as a passing case too, but is not in the total.
    if totals.get("pass", math.inf) <= empty_files:
        return [case for case in cases if case.outcome != "passed"]
    return cases


def _case(element: Element) -> Case:
    case = Case(
        name=element.get("name", ""),
        classname=element.get("classname", ""),
        outcome="passed",
        elapsed_seconds=_number(element, "time"),
    )
    failure, skip, retry = (_child(element, tags) for tags in (_FAILURES, ("skipped",), _RETRIES))
    # Node's todo tests are allowed to fail.
    if skip is not None and skip.get("type") == "todo":
        failure = None
    if failure is not None or element.get("status") in ("fail", "failed"):
        case.outcome, case.message = "failed", _message(failure)
    elif skip is not None or element.get("status") in _NOT_RUN:
        case.outcome, case.message = "skipped", _message(skip)
    elif retry is not None:
        case.outcome, case.message = "flaky", _message(retry)
    return case


def _suite_failure(suite: Element) -> str | None:
    if suite.tag not in ("testsuites", "testsuite"):
        return None
    name = f"suite {suite.get('name', '')}".strip()
    if _child(suite, _FAILURES) is not None:
        return f"{name} failed"
    # Some runners count a retried or todo case as a failure; its own element has been judged.
    counted = _number(suite, "failures") + _number(suite, "errors")
    if counted and not any(element.tag in _FAILURES + _RETRIES for element in suite.iter()):
        return f"{name} counts failures that none of its cases shows"
    return None


def _child(element: Element, tags: tuple[str, ...]) -> Element | None:
    return next((child for child in element if child.tag in tags), None)


def _message(element: Element | None) -> str | None:
    if element is None:
        return None
    return (element.get("message") or element.text or "").strip() or None


def _number(element: Element, attribute: str) -> float:
    try:
        number = float(element.get(attribute, "").replace(",", ""))
    except ValueError:
        return 0
    return number if 0 < number < math.inf else 0
