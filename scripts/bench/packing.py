"""How close whole runs come to their lower bound."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

from ctest import ctest_command
from dockerlanes.model.jobs import BUILD_SLOTS, LANE_SLOTS, WEIGHT_POOL
from dockerlanes.model.timings import Timings
from dockerlanes.planning.bounds import lower_bound
from dockerlanes.planning.graph import build_graph
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.overrides import Overrides, configure
from harness import DOCKERLANES, Row, Timed, lanes, project, timed
from shapes import Suite, generate

# CTest has no builds.
_SHAPES = ("plain", "one-pool", "mixed-weights", "many-pools", "few-long", "no-estimates", "exclusive")
# Seeds that no rule was tuned on.
_SEEDS = range(9001, 9005)


def _side_by_side(runs: Sequence[Callable[[], Timed]]) -> list[float]:
    """The lanes only sleep, so runs can overlap, as long as no two start together."""
    with ThreadPoolExecutor(len(runs)) as pool:
        futures = []
        for run in runs:
            futures.append(pool.submit(run))
            time.sleep(0.6)
        return [future.result().seconds for future in futures]


def _bound(suite: Suite) -> float:
    return lower_bound(
        [replace(job, estimate=suite.durations[job.name]) for job in suite.jobs], suite.limits
    ).seconds


def _read(workload: Path, mode: str) -> Suite:
    registry = load(locate(workload), {})
    chosen = [lane for lane in registry.lanes.values() if mode == "all" or not lane.is_live]
    graph = build_graph(registry, chosen, configure(registry, {}, Overrides({}, {})).limits, Timings())
    return Suite(graph.jobs, graph.limits, {lane.name: float(lane.command.split()[1]) for lane in chosen})


def _write(suite: Suite, *, estimates: bool) -> str:
    built_in = (LANE_SLOTS, BUILD_SLOTS, WEIGHT_POOL)
    lines = [f"pools.{pool} = {limit}" for pool, limit in suite.limits.items() if pool not in built_in]
    for job in suite.jobs:
        claims = dict(job.claims)
        keys = [f'run = "sleep {suite.durations[job.name]}"', f"weight = {claims.get(WEIGHT_POOL, 1)}"]
        keys.append(f"pools = {json.dumps([pool for pool in claims if pool not in built_in])}")
        keys += [f'estimate = "{job.estimate}s"'] * estimates + ["exclusive = true"] * (BUILD_SLOTS in claims)
        lines.append(f"lanes.{job.name} = {{ {', '.join(keys)} }}")
    return "\n".join(lines)


def _ratios(folder: Path, cases: Sequence[tuple[str, str, str, Suite]]) -> dict[str, tuple[float, float]]:
    """For each label among (label, registry, live mode, suite), the mean ratio of ours and of CTest's."""
    runs = []
    for number, (_, registry, mode, suite) in enumerate(cases):
        here = project(folder / str(number), registry)
        runs += [
            partial(lanes, here, "all", "--live-mode", mode),
            partial(timed, ctest_command(here, suite), here),
        ]
    seconds = _side_by_side(runs)
    ratios: dict[str, list[tuple[float, float]]] = {}
    for (label, _, _, suite), ours, theirs in zip(cases, seconds[::2], seconds[1::2], strict=True):
        ratios.setdefault(label, []).append((ours / _bound(suite), theirs / _bound(suite)))
    return {label: (mean(a for a, _ in pairs), mean(b for _, b in pairs)) for label, pairs in ratios.items()}


def workloads(folder: Path, files: Sequence[Path]) -> Iterator[Row]:
    cases = [(mode, file.read_text(), mode, _read(file, mode)) for mode in ("all", "skip") for file in files]
    ratios = _ratios(folder, cases)
    for mode, label, target in (("skip", "without", 1.03), ("all", "with", 1.05)):
        ours, theirs = ratios[mode]
        work = f"the given workloads {label} live lanes, mean time over the bound"
        yield Row(work, f"{ours:.3f}; CTest {theirs:.3f}", str(target), ours <= target)


def shapes(folder: Path) -> Iterator[Row]:
    suites = [(shape, generate(shape, seed)) for shape in _SHAPES for seed in _SEEDS]
    cases = [
        (shape, _write(suite, estimates=shape != "no-estimates"), "all", suite) for shape, suite in suites
    ]
    for shape, (ours, theirs) in _ratios(folder, cases).items():
        yield Row(
            f"generated suites, {shape}",
            f"{ours:.3f}; CTest {theirs:.3f}",
            "no worse than CTest",
            ours <= theirs,
        )


def bad_news(folder: Path) -> Iterator[Row]:
    registry = _write(generate("many-pools", _SEEDS[0]), estimates=True)
    project(folder, f'{registry}\nlanes.broken = {{ run = "sleep 0.5; false", estimate = "500ms" }}\n')
    lanes(folder, "run", "broken", code=1)
    began = time.perf_counter()
    with subprocess.Popen([DOCKERLANES, "all"], cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "broken" in line and "exit 1" in line)
        seconds = time.perf_counter() - began
        process.terminate()
        process.communicate()
    work = "a 0.5 s lane that failed last time, among 68: time until it is reported"
    yield Row(work, f"{seconds:.2f} s", "1.5 s", seconds <= 1.5)
