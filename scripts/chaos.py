#!/usr/bin/env python3
"""Runs a mixed suite again and again, each time with a signal, a SIGKILL or an engine fault at a random moment.

Each round checks that nothing is left, that the JSON is valid, that every lane is accounted for once, and that
every pass has its witness. The seed fixes each round's blow and its place in the run; timing does the rest.
"""

import argparse
import json
import random
import secrets
import shutil
import signal
import statistics
import sys
import tempfile
import time
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import TimeoutExpired

import psutil

import docker

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support import images  # noqa: E402
from support.project import Project, docker_images  # noqa: E402
from support.proxy import KINDS, Proxy, engine_socket  # noqa: E402

SUITE = (TESTS / "support/chaos_suite.toml").read_text()
LANES = sorted(tomllib.loads(SUITE)["lanes"])
COMPOSE = """
services:
  app: {image: "@BUSYBOX@", command: sleep 600, init: true, volumes: [/scratch, "data:/data"]}
volumes: {data: }
"""
FILLED = """
x-keys: &keys {image: "@BUSYBOX@", init: true, network_mode: none, volumes: [/scratch, "data:/data"]}
services:
  db: {<<: *keys, command: sleep 600, depends_on: {fill: {condition: service_completed_successfully}}}
  fill: {<<: *keys, command: "sh -c 'echo 1 >> /data/rows; sleep 0.2; echo 2 >> /data/rows'"}
volumes: {data: }
"""
# What the engine was doing for a client that was stopped may outlast an orderly end. No lane labels a script's stack.
MAY_COME_LATE = ("unlabelled ", "script ", "sdk ", "compose ", "draft ")
EVENTS_IN_A_RUN = 70
HANG_SECONDS = 180
ENGINE_TIMEOUT = 3


@dataclass
class Report:
    number: int
    blow: str
    code: int | None = None
    passes: int = 0
    # From the scheduler's end until nothing was left.
    seconds_to_clear: float = 0
    problems: list[str] = field(default_factory=list)


class Round:
    def __init__(self, number: int, seed: int, folder: Path, patience: float) -> None:
        self.random = random.Random(f"{seed}/{number}")
        self.mark = f"chaos-{secrets.token_hex(4)}"
        self.project = Project(folder / str(number))
        self.results = self.project.folder(self.mark)
        self.patience = patience
        self.engine = docker.APIClient(f"unix://{engine_socket()}", version="auto")
        self.too_late = False
        self.volumes: set[str] = set()
        blows = (("SIGINT", "SIGTERM", "SIGHUP"), ("SIGKILL",), ("refuse", *KINDS))[number % 3]
        self.report = Report(number, self.random.choice(blows))

    def play(self) -> Report:
        project, report = self.project, self.report
        suite = SUITE.replace("@MARK@", self.mark).replace("@PYTHON@", sys.executable)
        project.registry(suite.replace("@BUSYBOX@", images.busybox()))
        project.write("compose.yaml", COMPOSE.replace("@BUSYBOX@", images.busybox()))
        project.write("filled.yaml", FILLED.replace("@BUSYBOX@", images.busybox()))
        project.write("image/Dockerfile", f"FROM {images.busybox()}\nRUN sleep 0.2 # {self.mark}\n")
        for name in ("witness", "tmp"):
            (project.root / name).mkdir()
        with Proxy(self.random.getrandbits(32)) as proxy, (project.root / "stderr").open("w") as stderr:
            faulty = not report.blow.startswith("SIG")
            # A preflight would clear up after other rounds, and so hide their leaks.
            flags = ["--run-id", self.mark, "--no-preflight"]
            flags += ["--engine-timeout", f"{ENGINE_TIMEOUT}s"] * faulty
            env = {"TMPDIR": str(project.root / "tmp")} | (proxy.env if faulty else {})
            self.run = project.start("all", *flags, env=env, stdout=stderr, stderr=stderr)
            self.await_moment()
            self.note_volumes()
            if faulty:
                self.upset_engine(proxy)
            else:
                self.send_signal()
            try:
                report.code = self.run.wait(HANG_SECONDS)
            except TimeoutExpired:
                report.problems.append("it hung")
                self.run.kill()
            self.check_nothing_is_left()
        self.check_results()
        self.check_snapshots()
        self.remove_images()
        if not report.problems:
            shutil.rmtree(project.root, ignore_errors=True)
        return report

    def await_moment(self) -> None:
        """Some time after a random event, so that the moments cover the run however slow the machine is."""
        events, journal = self.random.randrange(EVENTS_IN_A_RUN), self.results / "events.jsonl"
        while events and self.run.poll() is None:
            if journal.exists() and journal.read_bytes().count(b"\n") >= events:
                break
            time.sleep(0.01)
        time.sleep(self.random.random() ** 2 * (0.5 if events else 1.0))

    def note_volumes(self) -> None:
        """An anonymous volume can be told only by its container."""
        for container in self.engine.containers(all=True):
            if self.mark in json.dumps([container["Names"], container["Labels"]]):
                self.volumes.update(mount["Name"] for mount in container["Mounts"] if "Name" in mount)

    def send_signal(self) -> None:
        self.run.send_signal(signal.Signals[self.report.blow])
        self.too_late = (self.results / "summary.json").exists()
        if self.random.random() < 0.3:
            time.sleep(self.random.random() * 0.3)
            self.run.send_signal(signal.Signals[self.report.blow])

    def upset_engine(self, proxy: Proxy) -> None:
        pick = self.random
        if self.report.blow == "refuse":
            proxy.go_down()
        else:
            delay, size = pick.uniform(0.1, ENGINE_TIMEOUT + 1), pick.choice([0, 20, 100, 250, 2000])
            proxy.always(self.report.blow, seconds=delay, size=size, chance=pick.choice([0.2, 0.5, 1]))
        with suppress(TimeoutExpired):
            self.run.wait(pick.choice([0.2, 0.5, 1, 2, 5]))
        proxy.heal()

    def left(self) -> list[str]:
        engine, root, mark = self.engine, self.project.root, self.mark
        found = [
            f"file {path}"
            for folder in (root / "tmp", self.project.store / ".live")
            for path in folder.glob("*")
        ]
        for container in engine.containers(all=True):
            if mark in json.dumps([container["Names"], container["Labels"], container["Command"]]):
                lane = container["Labels"].get("dockerlanes.lane", "unlabelled")
                found.append(f"{lane} container {container['Names']}")
        for network in engine.networks():
            if mark in json.dumps([network["Name"], network["Labels"]]):
                lane = network["Labels"].get("dockerlanes.lane", "unlabelled")
                found.append(f"{lane} network {network['Name']}")
        for volume in engine.volumes()["Volumes"] or ():
            if volume["Name"] in self.volumes or mark in json.dumps([volume["Name"], volume["Labels"]]):
                found.append(f"volume {volume['Name']}")
        found += ["what `cleanup` removes" for _ in root.glob("rented")]
        found += [f"draft {tag}" for tag in self.project.image_tags() if ":dockerlanes-" in tag]
        for process in psutil.process_iter(["cmdline", "cwd"]):
            command = " ".join(process.info["cmdline"] or ())
            if process.info["cwd"] == str(root) and "dockerlanes.cleanup.watchdog" not in command:
                found.append(f"process {process.pid} {command[:80]}")
        return found

    def check_nothing_is_left(self) -> None:
        report, ended = self.report, time.monotonic()
        left = self.left()
        if report.blow in ("SIGINT", "SIGTERM", "SIGHUP") and (report.code or 0) >= 0:
            early = [each for each in left if not each.startswith(MAY_COME_LATE)]
            report.problems += [f"left at exit: {each}" for each in early]
        while left and time.monotonic() - ended < self.patience:
            time.sleep(0.2)
            left = self.left()
        report.seconds_to_clear = time.monotonic() - ended
        report.problems += [f"left: {each}" for each in left]

    def check_results(self) -> None:
        report, problems = self.report, self.report.problems
        witnessed = {path.name for path in (self.project.root / "witness").iterdir()}
        if (self.results / "_crash.log").exists():
            problems.append("it crashed")
        if not (self.results / "events.jsonl").exists():
            # The blow came before the run began.
            if witnessed or not report.code:
                problems.append("lanes ran with no record")
            return
        if "Traceback" in (self.project.root / "stderr").read_text():
            problems.append("it printed a traceback")
        try:
            documents = {
                file.name: json.loads(file.read_bytes()) for file in self.project.store.glob("**/*.json")
            }
            summary, failures = documents["summary.json"], documents["failures.json"]
            # A SIGKILL may cut the last line.
            for line in (self.results / "events.jsonl").read_bytes().split(b"\n")[:-1]:
                json.loads(line)
        except (ValueError, KeyError) as error:
            problems.append(f"the JSON is missing or not valid: {error!r}")
            return
        if (listed := sorted(lane["name"] for lane in summary["lanes"] + summary["notRun"])) != LANES:
            problems.append(f"the summary lists {listed}")
        passed = {
            lane["name"]
            for lane in summary["lanes"]
            if not lane["status"] or lane["outcome"] in ("passed", "flaky")
        }
        report.passes = len(passed)
        problems += [f"{name} passed with no witness" for name in passed - witnessed]
        if {lane["name"] for lane in failures["lanes"] + failures["notRun"]} != set(LANES) - passed:
            problems.append("failures.json disagrees with the summary")
        # One lane always fails. A shell reports death by a signal as 128+n too.
        number = getattr(signal, report.blow, None)
        codes = [128 + number, -number, *[1] * self.too_late] if number else [1, 3]
        if summary["status"] == "passed" or report.code not in codes:
            problems.append(f"the run is {summary['status']}, with exit {report.code}")
        if summary["leftovers"] and report.code == 1:
            problems.append("leftovers without exit 3")

    def check_snapshots(self) -> None:
        """Check that a later run can use whatever this one has kept."""
        if any(self.project.store.glob(".builds/snapshot@*/*")):
            later = self.project.run("run", "snapshot", "--no-preflight", code=None)
            if later.code:
                self.report.problems.append(f"a run from its snapshots failed: {later.err[-300:]}")

    def remove_images(self) -> None:
        """With the layer that a stopped build may leave in Docker's cache."""
        untagged = docker_images("-q", "--filter", "dangling=true").split()
        for image in self.project.image_tags() + untagged:
            with suppress(docker.errors.APIError):
                if self.mark in self.engine.history(image)[0]["CreatedBy"]:
                    self.engine.remove_image(image)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first round's number, to repeat one")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=3, help="rounds at once")
    parser.add_argument("--patience", type=float, default=10, help="seconds after which nothing may be left")
    given = parser.parse_args()
    if not engine_socket():
        parser.error("the engine must be on a unix socket")
    # A background job ignores these, and so would the schedulers until their runs begin.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    reports = []
    with ThreadPoolExecutor(given.jobs) as pool:
        numbers = range(given.first, given.first + given.rounds)
        for each in pool.map(
            lambda number: Round(number, given.seed, folder, given.patience).play(), numbers
        ):
            reports.append(each)
            verdict = "; ".join(each.problems) or "ok"
            facts = f"exit {each.code}, {each.passes} passes, clear after {each.seconds_to_clear:.1f}s"
            print(f"round {each.number}: {each.blow}, {facts}: {verdict}", flush=True)
    for blow, count in sorted(Counter(each.blow for each in reports).items()):
        own = [each for each in reports if each.blow == blow]
        times = [each.seconds_to_clear for each in own]
        exits = dict(Counter(each.code for each in own))
        clear = f"{statistics.median(times):.1f}s median, {max(times):.1f}s at most"
        print(f"{blow}: {count} rounds, exits {exits}, clear after {clear}")
    failed = [each.number for each in reports if each.problems]
    print(
        f"{len(reports) - len(failed)} of {len(reports)} rounds held; {sum(each.passes for each in reports)} passes"
    )
    if failed:
        print(f"rounds {failed} did not; their projects are in {folder}")
    else:
        shutil.rmtree(folder)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
