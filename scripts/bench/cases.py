"""A run of 200,000 test cases in 10,000 files, and `cases` over 1,000 such runs."""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import Row, lanes, project

_FILES, _CASES_EACH, _RUNS = 10_000, 20, 1000


def _report() -> str:
    cases = (
        f'<testcase classname="tests.test_{file}" name="test_case_{case}" time="{(file * 31 + case * 7) % 997 / 100}">'
        + ('<flakyFailure message="timed out"/>' if file % 500 == case == 0 else "")
        + "</testcase>"
        for file in range(_FILES)
        for case in range(_CASES_EACH)
    )
    return f"<testsuite>{''.join(cases)}</testsuite>"


def many_cases(folder: Path) -> Iterator[Row]:
    registry = """lanes.t = { files = ["tests/*.py"], junit = "junit.xml", run = 'cp junit.xml "$LANE_ARTIFACTS"' }"""
    files = {f"tests/test_{number}.py": "" for number in range(_FILES)}
    project(folder, registry, files | {"junit.xml": _report()})
    run = lanes(folder, "all", "--run-id", "first")
    yield Row("a run that only reports 200,000 cases", f"{run.seconds:.1f} s, {run.megabytes:.0f} MB")
    first = folder / ".artifacts/docker-tests/first"
    for name in ("summary.json", "report.html", "cases.json"):
        yield Row(f"its {name}", f"{(first / name).stat().st_size / 1000:,.0f} kB")
    digest = json.loads((first / "cases.json").read_text())
    for number in range(_RUNS - 1):
        (copy := first.with_name(f"run-{number:04}")).mkdir()
        (copy / "summary.json").hardlink_to(first / "summary.json")
        (copy / "cases.json").write_text(json.dumps(digest | {"runs": [copy.name]}))
    yield Row("`cases` over 1,000 such runs", f"{lanes(folder, 'cases').seconds:.2f} s")
