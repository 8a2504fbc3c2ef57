"""`split = "auto"` against pytest-xdist, on generated suites of test files that wait."""

import os
import random
import shlex
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Row, lanes, project, timed

SIZES = (40, 120, 400)
SLOTS = 4
BOUND_SECONDS = 20
XDIST_MODES = ("load", "loadfile", "worksteal")
# The tests only wait, so runs can overlap. They start this far apart, since starting takes CPU.
GAP_SECONDS = 5
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
REGISTRY = f"""
[settings]
parallelism = {SLOTS}
[lanes.suite]
files = ["tests/test_*.py"]
split = "auto"
run = '{shlex.join(PYTEST)} $LANE_FILES --junitxml "$LANE_ARTIFACTS/junit.xml"'
junit = "junit.xml"
"""


def generate(size: int, seed: int) -> dict[str, list[float]]:
    """Return each file's waits. Their times are log-normal, and each file fits within the bound."""
    draw = random.Random(f"{size} {seed}")
    while True:
        weights = [draw.lognormvariate(0, 1.1) for _ in range(size)]
        if max(weights) <= sum(weights) / SLOTS:
            break
    suite = {}
    for number, weight in enumerate(weights):
        shares = [draw.uniform(0.2, 1) for _ in range(draw.randint(1, 5))]
        seconds = weight / sum(weights) * SLOTS * BOUND_SECONDS
        suite[f"tests/test_{number:03}.py"] = [seconds * share / sum(shares) for share in shares]
    return suite


def against_xdist(folder: Path) -> Iterator[Row]:
    seed = int(os.environ.get("BENCH_SEED") or random.randrange(10**6))
    # Only the plugin under test is loaded, whatever else is installed.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    for size in SIZES:
        files = {
            path: "import time\n"
            + "".join(f"def test_{at}():\n    time.sleep({wait:.4f})\n" for at, wait in enumerate(waits))
            for path, waits in generate(size, seed).items()
        }
        root = project(folder / str(size), REGISTRY, files | {"pytest.ini": "[pytest]\n"})
        # Every contender finds the tests compiled.
        timed([*PYTEST, "--collect-only"], root)
        with ThreadPoolExecutor(1 + len(XDIST_MODES)) as pool:
            first, started = pool.submit(lanes, root, "all"), {}
            for mode in XDIST_MODES:
                time.sleep(GAP_SECONDS)
                command = [*PYTEST, "-p", "xdist", "-n", SLOTS, "--dist", mode, f"--junitxml={mode}.xml"]
                started[mode] = pool.submit(timed, command, root)
            time.sleep(GAP_SECONDS)
            untimed = first.result().seconds / BOUND_SECONDS
            timings = root / ".artifacts/docker-tests/lane-timings.json"
            learned = timings.read_text()
            ours = {"": lanes(root, "all").seconds / BOUND_SECONDS}
        if size == SIZES[-1]:
            # pytest lists a file's whole folder again for each file that it is given. Patterns avoid that.
            timings.write_text(learned)
            project(root, REGISTRY.replace("$LANE_FILES", '-o python_files="$LANE_FILES" tests'))
            ours[", given as `python_files`"] = lanes(root, "all").seconds / BOUND_SECONDS
        theirs, mode = min((run.result().seconds / BOUND_SECONDS, mode) for mode, run in started.items())
        for how, ratio in ours.items():
            yield Row(
                f'{size} pytest files that wait{how}, `split = "auto"`, seed {seed}',
                f"{ratio:.2f} x the bound (first run {untimed:.2f}); xdist's best, {mode}, {theirs:.2f}",
                "at most 1.1, and less than xdist",
                ratio <= 1.1 and ratio < theirs,
            )
