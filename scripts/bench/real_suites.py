"""Two real projects' tests: dockerlanes against pytest, pytest-xdist, Testcontainers and a Compose script."""

import json
import sys
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Row, Timed, lanes, race, timed
from suite_checkouts import Prepared, Suite, passed_cases
from suite_peers import REPORT, Peers, Pytest
from watching import watching

_SUITES = (
    Suite(
        "wagtail-localize",
        "1.15",
        service="db",
        server="postgres",
        port=5432,
        parallel="-n 2 --dist loadscope",
        keep="--reuse-db",
        edited="tests/test_locales.py",
    ),
    Suite(
        "rq",
        "3.1.0",
        service="redis",
        server="redis",
        port=6379,
        parallel="-n 8 --dist worksteal",
        keep="",
        edited="tests/test_intermediate_queue.py",
    ),
)
_SAVES = 3
_FLAKY = """

def test_flaky():
    import os

    assert os.environ["LANE_ATTEMPT"] != "1"
"""


def compare(suite: Suite, folder: Path) -> Iterator[Row]:
    prepared = Prepared(suite, folder)
    try:
        yield from _Comparison(prepared).rows()
    finally:
        timed(["docker", "rmi", prepared.image], folder)


CASES = {suite.name: partial(compare, suite) for suite in _SUITES}


def _listed(seconds: dict[str, float], digits: int = 1) -> str:
    return "; ".join(f"{name} {each:.{digits}f} s" for name, each in seconds.items())


def _against(work: str, ours: float, peers: dict[str, float], target: int) -> Row:
    ratio = min(peers.values()) / ours
    measured = f"{ours:.1f} s; {_listed(peers)}: {ratio:.2f} times as fast"
    return Row(work, measured, "no slower" if target == 1 else f"{target} times", ratio >= target)


class _Comparison:
    def __init__(self, prepared: Prepared) -> None:
        self._prepared = prepared
        self._suite = prepared.suite
        self._peers = Peers(prepared)
        self._root = prepared.checkout("dockerlanes")
        self._files = " ".join(prepared.files)
        self._cases: set[str] = set()

    def rows(self) -> Iterator[Row]:
        suite, peers = self._suite, self._peers
        parallel = f"{suite.parallel} {self._files}"
        ways = {
            "pytest-xdist": peers.with_docker_run,
            "Testcontainers": peers.with_testcontainers,
            "Compose": peers.with_compose,
        }
        roots = {name: self._prepared.checkout(name) for name in ("pytest", *ways)}

        def in_parallel() -> dict[str, float]:
            return {
                name: self._checked(run(roots[name], parallel), roots[name]) for name, run in ways.items()
            }

        plain = peers.with_docker_run(roots["pytest"], self._files).seconds
        self._cases = passed_cases(roots["pytest"] / REPORT)
        first = {"pytest": plain} | in_parallel()
        # --reuse finds nothing yet, and stores the passes for the later rows.
        ours, summary = self._run("--reuse")
        work = f"{suite.name} {suite.version}, {len(self._cases)} tests in {len(self._prepared.files)} files"
        yield _against(f"{work}, from nothing ({len(summary['lanes'])} parts)", ours, first, 1)

        again = in_parallel()
        ours, summary = self._run()
        yield _against(f"the same again ({len(summary['lanes'])} parts)", ours, again, 1)
        best = dict([min((first | again).items(), key=lambda each: each[1])])

        unchanged, _ = self._run("--reuse", ran=[])
        self._edit()
        yield _against("after editing one test file", self._run("--reuse", ran=[suite.edited])[0], best, 5)
        yield _against("after no change", unchanged, best, 20)
        yield self._flaky_case(ours)
        yield self._save_to_verdict(roots["pytest"], roots["Compose"])

    def _checked(self, took: Timed, root: Path) -> float:
        if different := passed_cases(root / REPORT) ^ self._cases:
            sys.exit(f"{root.name} and plain pytest differ in which tests passed: {sorted(different)[:10]}")
        return took.seconds

    def _run(self, *flags: str, ran: list[str] | None = None) -> tuple[float, dict]:
        """Time a run that must show all the cases, and run only the files `ran`."""
        folder = self._root.parent / f"run-{uuid.uuid4().hex[:8]}"
        took = lanes(self._root, "all", "--log-dir", folder, *flags)
        summary = json.loads((folder / "summary.json").read_text())
        cases = (case for lane in summary["lanes"] for case in lane["cases"])
        passed = {f"{case['classname']}.{case['name']}" for case in cases if case["outcome"] == "passed"}
        files = [
            path
            for lane in summary["lanes"]
            for each in lane["attempts"]
            for path in each.get("fileSeconds", ())
        ]
        if ran is not None and files != ran:
            sys.exit(f"with {flags}, these files ran: {files}")
        if missing := self._cases - passed:
            sys.exit(f"with {flags}, these tests did not pass: {sorted(missing)[:10]}")
        return took.seconds, summary

    def _edit(self, root: Path | None = None, text: str = "") -> None:
        with ((root or self._root) / self._suite.edited).open("a") as file:
            file.write(text or f"# {uuid.uuid4()}\n")

    def _flaky_case(self, usual: float) -> Row:
        self._edit(text=_FLAKY)
        seconds, summary = self._run()
        timed(["git", "checkout", self._suite.edited], self._root)
        retries = [(lane, each) for lane in summary["lanes"] for each in lane["attempts"][1:]]
        files = [path for lane, each in retries for path in each.get("files") or lane["files"]]
        retry = sum(each["elapsedSeconds"] for _, each in retries)
        return Row(
            "one flaky case",
            f"the retry ran {len(files)} of {len(self._prepared.files)} files in {retry:.1f} s; "
            f"the run took {seconds:.1f} s, and {usual:.1f} s without it",
            "one file",
            files == [self._suite.edited],
        )

    def _save_to_verdict(self, on_host: Path, in_stack: Path) -> Row:
        edited = self._suite.edited
        with (
            self._peers.service_up(on_host) as pytest,
            self._peers.stack_up(in_stack) as docker_exec,
            watching(self._root, edited) as save,
        ):

            def saved(run: Pytest, root: Path) -> Timed:
                self._edit(root)
                return run(edited)

            peers = {
                "`docker exec`": partial(saved, docker_exec, in_stack),
                "pytest on the host": partial(saved, pytest, on_host),
            }
            # Their first runs migrate.
            race(1, **peers)
            took = race(_SAVES, watch=partial(save, self._edit), **peers)
        ours = took.pop("watch")
        more = ours - min(took.values())
        measured = f"{ours:.2f} s; with the service up, {_listed(took, 2)}: {more:.2f} s more"
        return Row("from a save to its verdict in `watch`", measured, "0.5 s more", more <= 0.5)
