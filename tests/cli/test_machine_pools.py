"""What lanes are measured to use, and the pools that they then draw on."""

import json
import sys
from itertools import combinations

import pytest


def timings(project):
    return json.loads((project.store / "lane-timings.json").read_text())


def test_lanes_never_hold_more_memory_than_the_pool_from_the_second_run_on(project):
    # It stays long enough to be sampled.
    project.write("hold.py", "import time\nheld = b'x' * (100 << 20)\ntime.sleep(0.3)")
    project.registry("".join(f'lanes.{name}.run = "{sys.executable} -IS hold.py"\n' for name in "abcde"))
    for _ in range(2):
        project.run("all", "--limit", "machine:memory=160m")
    assert all(100 << 20 < lane["usage"]["peakMemoryBytes"] < 160 << 20 for lane in project.lanes().values())
    spans = [span for held in project.summary()["poolsHeld"].values() for span in held]
    assert all(first[1] <= second[0] for first, second in combinations(sorted(spans), 2))
    assert (
        "set by the pool machine:memory (160 MiB)"
        in project.run("plan", "--limit", "machine:memory=160m").out
    )


def test_a_short_lanes_cpu_time_is_exact_and_the_advice_does_not_raise_a_limit_past_the_cpus(project):
    project.write("spin.py", "import time\nwhile time.process_time() < 0.15: pass")
    project.registry("".join(f'lanes.{name}.run = "{sys.executable} -IS spin.py"\n' for name in "abc"))
    project.run("all", "-j", 1, "--limit", "machine:cpu=0.2")
    assert all(0.15 <= lane["usage"]["cpuSeconds"] < 0.3 for lane in project.lanes().values())
    assert timings(project)["lanes"]["a"]["cost"]["hostCpus"] > 0.2
    assert " -j " not in project.run("timings").out


def test_the_status_says_that_a_lane_is_held(project):
    # With one CPU, two lanes that compute are all that may run without history.
    project.registry("".join(f'lanes.{name}.run = "until [ -e go ]; do :; done"\n' for name in "abcdef"))
    run = project.start("all", "--limit", "machine:cpu=1", "--status-interval", "100ms")
    assert any("CPU pressure is high" in line for line in run.stderr)
    project.write("go")
    project.finish(run)


def test_a_plan_takes_the_size_of_an_engine_elsewhere_from_the_timings(project):
    project.registry('lanes.a = { image = "busybox", run = "true" }')
    entry = {"status": 0, "durationSeconds": 5, "cost": {"containerCpus": 9, "containerMemoryBytes": 1 << 20}}
    stored = {"lanes": {"a": entry}, "engine": {"cpus": 7, "memoryBytes": 1 << 30}}
    project.write(project.store / "lane-timings.json", json.dumps(stored))
    default = {"DOCKERLANES_MACHINE_CPU_LIMIT": "", "DOCKERLANES_MACHINE_MEMORY_LIMIT": ""}
    assert "machine:cpu 7, machine:memory 1.0 MiB" in project.run("plan", env=default).out
    limits = project.run("plan", "--json", "--limit", "machine:cpu=OFF", env=default).json["limits"]
    assert (limits.get("machine:cpu"), limits["machine:memory"]) == (None, 1024)


@pytest.mark.parametrize("limit", ["machine:cpu=0", "machine:cpu=nan", "machine:memory=512"])
def test_a_bad_limit_is_named(project, limit):
    project.registry('lanes.a.run = "true"')
    assert (
        f"--limit {limit.partition('=')[0]}: expected a" in project.run("plan", "--limit", limit, code=2).err
    )
