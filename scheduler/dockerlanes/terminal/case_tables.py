"""Formats the tables that `cases` prints."""

from dockerlanes.analysis.case_history import CaseHistory
from dockerlanes.model.results import Case
from dockerlanes.reports.case_text import title_of
from dockerlanes.store.case_digest import CaseId
from dockerlanes.terminal.tables import section
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import plural

_MESSAGE_WIDTH = 60


def render_flaky(history: CaseHistory, top: int) -> list[str]:
    cases = history.flaky_cases()
    if not cases:
        return [f"No test case was flaky in {plural(len(history.runs), 'run')}."]
    files = history.flaky_files(cases)
    case_rows = [
        [
            *_case_cells(each.case),
            *map(str, (each.flaky, each.failed, each.runs)),
            each.last_run,
            each.message[:_MESSAGE_WIDTH],
        ]
        for each in cases[:top]
    ]
    file_rows = [
        [each.file, each.lane, f"{each.affected:,} of {plural(each.runs, 'run')}", str(each.cases)]
        for each in files[:top]
    ]
    header = ["case", "file", "lane", "flaky", "failed", "runs", "last in", "message"]
    return [
        section("Flakiest cases", header, case_rows, len(cases)),
        section(
            "Flakiest files", ["file", "lane", "failed or retried in", "flaky cases"], file_rows, len(files)
        ),
    ]


def render_slowest(history: CaseHistory, top: int) -> list[str]:
    cases, files = history.slowest_cases(), history.slowest_files()
    case_rows = [[*_case_cells(case), format_duration(seconds)] for case, seconds in cases[:top]]
    file_rows = [
        [each.file, each.lane, format_duration(each.seconds), f"{each.cases:,}"] for each in files[:top]
    ]
    return [
        section("Slowest cases", ["case", "file", "lane", "usual time"], case_rows, len(cases))
        or "No test case is timed.",
        section("Slowest files", ["file", "lane", "usual time", "cases"], file_rows, len(files)),
    ]


def _case_cells(case: CaseId) -> list[str]:
    named = Case(name=case.name, classname=case.classname, path=case.file, outcome="passed")
    return [title_of(named), case.file, case.lane]
