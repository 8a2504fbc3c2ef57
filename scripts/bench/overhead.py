"""What the scheduler itself costs, with no Docker."""

import sys
from collections.abc import Iterator
from pathlib import Path

from ctest import ctest_command
from dockerlanes.model.jobs import LANE_SLOTS, Job
from harness import Row, lanes, project, race, timed
from shapes import Suite, generate


def many_lanes(count: int, run: str = "true") -> str:
    return "".join(f'[lanes.lane-{number}]\nrun = "{run}"\n' for number in range(count))


def varied_lanes(count: int) -> str:
    """With weights, pools and estimates, so that the order takes some finding."""
    suite = generate("many-pools", 9001, count)
    lines = ["pools = { npm = 10, a = 4, b = 4 }"]
    for job in suite.jobs:
        pools = [pool for pool, _ in job.claims[2:]]
        lines.append(f'[lanes.{job.name}]\nrun = "true"\nestimate = "{job.estimate + 0.001:.3f}s"')
        lines.append(f"weight = {job.claims[1][1]}\npools = {pools}")
    return "\n".join(lines)


def host_lanes(folder: Path) -> Iterator[Row]:
    small, large = (project(folder / str(count), many_lanes(count)) for count in (2000, 20_000))
    jobs = [Job(f"lane-{number}", (), 1) for number in range(2000)]
    ctest = ctest_command(small, Suite(jobs, {LANE_SLOTS: 10}, {job.name: 0 for job in jobs}), "true")
    took = race(
        3,
        ours=lambda: lanes(small, "all"),
        parallel=lambda: timed("seq 2000 | parallel -j10 true", small),
        ctest=lambda: timed(ctest, small),
    )
    yield Row(
        "2,000 host lanes that run `true`, 10 at once",
        f"{took['ours']:.2f} s; GNU parallel {took['parallel']:.2f} s; CTest {took['ctest']:.2f} s",
        "faster than GNU parallel",
        took["ours"] < took["parallel"],
    )
    many = lanes(large, "all")
    ratio = many.seconds / took["ours"]
    yield Row(
        "20,000 of them",
        f"{many.seconds:.1f} s, {ratio:.1f} times as long; {many.megabytes:.0f} MB",
        "11 times",
        ratio <= 11,
    )


def plans(folder: Path) -> Iterator[Row]:
    small = project(folder / "small", varied_lanes(68))
    took = race(
        21,
        ours=lambda: lanes(small, "plan", "--json"),
        imports=lambda: timed([sys.executable, "-c", "from pydantic import BaseModel; import typer"], small),
    )
    ratio = took["ours"] / took["imports"]
    measured = f"{took['ours']:.3f} s, {ratio:.1f} times the import of pydantic and typer"
    yield Row("`plan --json`, 68 lanes", measured, "3 times", ratio <= 3)
    large = lanes(project(folder / "large", varied_lanes(10_000)), "plan", "--json")
    measured = f"{large.seconds:.2f} s, {large.megabytes:.0f} MB"
    yield Row(
        "`plan --json`, 10,000 lanes", measured, "3 s, 300 MB", large.seconds <= 3 and large.megabytes <= 300
    )
