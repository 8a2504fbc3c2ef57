"""Measures what a lane costs on a cluster, and predicts a 1,000-lane suite from that by simulation.

It uses the cluster that `scripts/cluster.sh up` exports, or any other named by the same two variables.
"""

import argparse
import json
import os
import resource
import sys
import tempfile
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from statistics import mean

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests"))

from dockerlanes.model.jobs import LANE_SLOTS, WEIGHT_POOL
from dockerlanes.planning.order import prioritise
from dockerlanes.planning.simulation import simulate
from harness import lanes, project
from shapes import generate
from support.cluster import KUBECONFIG, published
from support.images import busybox

_IN_A_ROW = 5
_SUITE_LANES = 1000
# The generated lanes take 2 s in the median, and those of a real suite about a minute.
_SUITE_SCALE = 30
_SEEDS = 5


def _run(image: str, keys: str, count: int, at_once: int) -> tuple[float, float, float]:
    """Seconds from the first start to the last end, the whole run's seconds, and the scheduler's CPU seconds."""
    registry = f'[lanes.a]\nimage = "{image}"\nrun = "true"\nsplit = {count}\n{keys}'
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = project(Path(name), registry, {"e2e/file": "x" * (1 << 20)})
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        took = lanes(folder, "all", "-j", at_once, "--run-id", "bench").seconds
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        events = (folder / ".artifacts/docker-tests/bench/events.jsonl").read_text().splitlines()
    times = [datetime.fromisoformat(each["at"]) for each in map(json.loads, events) if "lane" in each]
    return (times[-1] - times[0]).total_seconds(), took, cpu


def measure(image: str, crowd: int) -> tuple[float, float]:
    """Prints the costs. Returns the seconds that a lane with files holds its slot, and its CPU seconds."""
    _run(image, "", 1, 1)
    _, alone, base_cpu = _run(image, "", 1, 1)
    print(f"| work | measured |\n| --- | --- |\n| a whole run of one lane | {alone:.1f} s |")
    kinds = {
        "a lane that runs `true`": "",
        "with a service": f'services.web = {{ image = "{image}", command = "httpd -f", ready.port = 80 }}',
        "with `copy` of 1 MB": 'copy = ["e2e"]',
    }
    for kind, keys in kinds.items():
        span, _, cpu = _run(image, keys, _IN_A_ROW, 1)
        each, each_cpu = span / _IN_A_ROW, (cpu - base_cpu) / (_IN_A_ROW - 1)
        print(
            f"| {kind} | {each:.1f} s a lane, {each_cpu * 1000:.0f} ms of the scheduler's CPU |", flush=True
        )
    if crowd:
        _, took, _ = _run(image, "", crowd, crowd)
        print(f"| {crowd} lanes at once | {took:.1f} s, or {took / crowd:.2f} s a lane |")
    return each, each_cpu


def predict(cost: float, cpu: float) -> None:
    """Each lane takes `cost` longer, and the scheduler starts at most one for each `cpu` seconds."""
    print("\n| slots | predicted | with no cost for a pod | longest lane |\n| --- | --- | --- | --- |")
    suites = [generate("plain", seed, _SUITE_LANES) for seed in range(_SEEDS)]
    longest = mean(max(suite.durations.values()) for suite in suites) * _SUITE_SCALE
    for slots in (10, 100, 1000):
        figures = []
        for extra, gap in ((cost, cpu), (0, 0)):
            spans = []
            for suite in suites:
                limits = suite.limits | {LANE_SLOTS: slots, WEIGHT_POOL: slots}
                jobs = [replace(job, estimate=job.estimate * _SUITE_SCALE) for job in suite.jobs]
                durations = {
                    name: seconds * _SUITE_SCALE + extra for name, seconds in suite.durations.items()
                }
                ordered, _ = prioritise(jobs, limits, "auto")
                spans.append(simulate(ordered, limits, stagger=gap, durations=durations).makespan)
            figures.append(mean(spans))
        print(f"| {slots:,} | " + " | ".join(f"{each / 60:.1f} min" for each in (*figures, longest)) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crowd", type=int, default=60, help="lanes to run at once; 0 leaves that out")
    options = parser.parse_args()
    if not KUBECONFIG:
        parser.error("DOCKERLANES_TEST_KUBECONFIG is not set")
    os.environ |= {"KUBECONFIG": KUBECONFIG, "DOCKERLANES_RUNNER": "kubernetes"}
    predict(*measure(published(busybox()), options.crowd))


if __name__ == "__main__":
    main()
