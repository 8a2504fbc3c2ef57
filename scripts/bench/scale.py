"""Every other command on a small project and on a large one, and large trees of files."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import Row, lanes, project, timed
from overhead import varied_lanes

_COMMANDS = (
    "list",
    "plan",
    "plan --shards 4 --json",
    "plan --changed HEAD",
    "which test_a.py",
    "audit",
    "runs",
    "logs owner",
    "rerun --print",
    "timings",
    "timings --compare first",
    "report --format html",
    "report --format junit",
    "merge .artifacts/docker-tests/first --plan plan.json --no-timings",
    "clean --runs --dry-run",
    "doctor",
    "schema",
)


def _stored_project(folder: Path, lane_count: int, runs: int) -> Path:
    """Every run holds all the lanes. The copies are hard links, with no lane logs but one."""
    owner = '\n[lanes.owner]\nrun = "true"\nfiles = ["test_a.py"]\n[audit]\nfiles = ["test_*.py"]'
    project(folder, varied_lanes(lane_count - 1) + owner, {"test_a.py": ""})
    timed(
        "git init -q; git add -A; git -c user.name=bench -c user.email=bench@example.invalid commit -qm bench",
        folder,
    )
    lanes(folder, "all", "--run-id", "first")
    first = folder / ".artifacts/docker-tests/first"
    shutil.copy(first / "plan.json", folder)
    kept = [file for file in first.iterdir() if not file.name.startswith("lane")]
    for number in range(runs - 1):
        (copy := first.with_name(f"run-{number:04}")).mkdir()
        for file in kept:
            os.link(file, copy / file.name)
    return folder


def commands(folder: Path) -> Iterator[Row]:
    projects = [
        _stored_project(folder / str(count), count, runs)
        for count, runs in ((10, 3), (1000, 100), (10_000, 1000))
    ]
    for command in _COMMANDS:
        took = [lanes(each, *command.split()).seconds for each in projects]
        name = command.replace(" .artifacts/docker-tests/first --plan plan.json --no-timings", "")
        yield Row(
            f"`{name}`: 10 lanes and 3 runs; 1,000 and 100; 10,000 and 1,000",
            "; ".join(f"{each:.2f} s" for each in took),
        )


def trees(folder: Path, image: str) -> Iterator[Row]:
    registry = f"""
        packages.app = {{ build = 'touch "$PACKAGE_OUT/app"', inputs = ["src/**"] }}
        lanes.inputs = {{ needs = ["app"], run = "true" }}
        lanes.copy = {{ image = "{image}", copy = ["src"], run = "true" }}
    """
    took: dict[str, list[str]] = {}
    for count in (5000, 50_000):
        files = {f"src/{number // 100}/{number}.py": f"value = {number}\n" * 100 for number in range(count)}
        here = project(folder / str(count), registry, files)
        timed("git init -q", here)
        lanes(here, "run", "inputs")
        by_hand = f'id=$(docker create {image}); trap "docker rm $id" EXIT; docker cp src $id:/src'
        for label, result in (
            ("unchanged package inputs", lanes(here, "run", "inputs")),
            ("`copy`", lanes(here, "run", "copy")),
            ("`docker cp` alone", timed(by_hand, here)),
        ):
            took.setdefault(label, []).append(f"{result.seconds:.2f} s")
    for label, seconds in took.items():
        yield Row(f"{label}: 5,000 files; 50,000 files", "; ".join(seconds))
