"""What measuring lanes gains for those that compute, and what it costs the others."""

import json
import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from harness import Row, Timed, lanes, project, race, timed
from overhead import many_lanes

_SPIN = "i=0; while [ $i -lt 900000 ]; do i=$((i+1)); done"
_OFF = ("--limit", "machine:cpu=off", "--limit", "machine:memory=off")


def _slowest(folder: Path) -> float:
    newest = max(folder.glob(".artifacts/docker-tests/2*/summary.json"), key=os.path.getmtime)
    return float(max(lane["elapsedSeconds"] for lane in json.loads(newest.read_text())["lanes"]))


def _first_run(folder: Path) -> Timed:
    shutil.rmtree(folder / ".artifacts", ignore_errors=True)
    return lanes(folder, "all")


def busy_lanes(folder: Path) -> Iterator[Row]:
    count = 6 * len(os.sched_getaffinity(0))
    project(folder, many_lanes(count, _SPIN), {"spin.sh": _SPIN})
    alone = median(timed("bash spin.sh", folder).seconds for _ in range(3))
    _first_run(folder)
    ratio = _slowest(folder) / alone
    work = f"{count} CPU-bound lanes of {alone:.1f} s"
    yield Row(
        f"{work}, no history: the slowest", f"{ratio:.2f} times as long as alone", "3 times", ratio <= 3
    )
    took = race(
        2,
        xargs=lambda: timed(f"seq {count} | xargs -P10 -n1 bash spin.sh", folder),
        ours=lambda: lanes(folder, "all"),
    )
    ratio = _slowest(folder) / alone
    yield Row("with history: the slowest", f"{ratio:.2f} times as long as alone", "1.6 times", ratio <= 1.6)
    ratio = took["ours"] / took["xargs"]
    yield Row(
        "the whole run", f"{took['ours']:.1f} s, {ratio:.2f} times `xargs -P10`", "1.1 times", ratio <= 1.1
    )


def light_lanes(folder: Path) -> Iterator[Row]:
    for count, command in ((30, "sleep 1.5"), (1000, "true")):
        own = project(folder / str(count), many_lanes(count, command))
        took = race(
            3,
            first=partial(_first_run, own),
            later=partial(lanes, own, "all"),
            off=partial(lanes, own, "all", *_OFF),
        )
        first, later = took["first"] / took["off"], took["later"] / took["off"]
        yield Row(
            f"{count:,} lanes that run `{command}`",
            f"{first:.2f} times as long as with the machine pools off; {later:.2f} with history",
            "1.05 times",
            max(first, later) <= 1.05,
        )
