"""Measuring attempts, learning their cost, and what the plan and the hold on starts make of it."""

import math
from types import SimpleNamespace

import pytest

from dockerlanes.backends.kubernetes.resource_requests import add_learned_requests
from dockerlanes.backends.metering import gauge as gauges
from dockerlanes.backends.metering.containers import ContainerGauge
from dockerlanes.backends.metering.meter import Account, Meter
from dockerlanes.dispatch.dispatcher import Dispatcher
from dockerlanes.execution.load_throttle import LoadThrottle, Pressure
from dockerlanes.model.costs import Cost, Size, learned
from dockerlanes.model.events import PoolsFreed, PoolsTaken
from dockerlanes.model.jobs import CPU_POOL, LANE_SLOTS, MEMORY_POOL, Job
from dockerlanes.model.results import Usage
from dockerlanes.model.timings import Timings
from dockerlanes.planning.graph import Graph
from dockerlanes.planning.machine_pools import Capacity, cpu_amount, drawing, with_machine_pools
from dockerlanes.util import cgroups

MIB = 1 << 20


def usage_of(gauge, seconds):
    account = Account("a")
    account.containers.append(gauge)
    return account.usage(seconds)


def cgroup_files(version, cpu, charged, cache, peak):
    if version == 1:
        stat = f"inactive_file 1\ntotal_inactive_file {cache // 2}\ntotal_active_file {cache // 2}\n"
        return {
            "cpuacct/c/cpuacct.usage": int(cpu * 1e9),
            "memory/c/memory.usage_in_bytes": charged,
            "memory/c/memory.max_usage_in_bytes": peak,
            "memory/c/memory.stat": stat,
        }
    return {
        "c/cpu.stat": f"usage_usec {int(cpu * 1e6)}\nuser_usec 1\n",
        "c/memory.current": charged,
        "c/memory.peak": peak,
        "c/memory.stat": f"anon 1\ninactive_file {cache // 2}\nactive_file {cache // 2}\n",
    }


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("version", "membership"), [(1, "4:memory:/c\n2:cpu,cpuacct:/c\n0::/x\n"), (2, "0::/c\n")]
)
def test_both_cgroup_versions_give_the_same_figures_without_start_up_or_page_cache(
    tmp_path, version, membership
):
    gauge, folders = ContainerGauge(0), cgroups.folders_of(membership, str(tmp_path))
    assert not gauge.read_cgroup(folders, 0)
    # 0.4 s went to its start. Between the last two samples it briefly had 300 MiB.
    for now, cpu, charged, peak in [(0, 0.4, 50, 50), (1, 1.4, 140, 140), (2, 2.4, 140, 340)]:
        write(tmp_path, cgroup_files(version, cpu, charged * MIB, 40 * MIB, peak * MIB))
        assert gauge.read_cgroup(folders, now)
    usage = usage_of(gauge, 2)
    assert (usage.cpu_seconds, usage.cpus, usage.peak_memory_bytes) == (2, 1, 300 * MIB)


@pytest.mark.parametrize(("limit", "wanted"), [("max 100000", 1), ("25000 100000", 0.25)])
def test_a_container_is_starved_by_its_pressure_unless_its_own_limit_causes_that(tmp_path, limit, wanted):
    gauge, folders = ContainerGauge(0), cgroups.folders_of("0::/c", str(tmp_path))
    for now, cpu, stalled in [(0, 0.1, 0), (4, 1.1, 3_000_000)]:
        pressure = f"some avg10=0.00 avg60=0.00 avg300=0.00 total={stalled}\nfull avg10=0.00 total=7"
        write(tmp_path, cgroup_files(2, cpu, MIB, 0, MIB) | {"c/cpu.pressure": pressure, "c/cpu.max": limit})
        gauge.read_cgroup(folders, now)
    assert usage_of(gauge, 4).cpus == wanted


def stats(cpu, memory, details=None):
    return {
        "cpu_stats": {"cpu_usage": {"total_usage": cpu * 1e9}},
        "memory_stats": {"usage": memory, "stats": details},
    }


@pytest.mark.parametrize(
    "details", [{"inactive_file": 0, "total_inactive_file": MIB}, {"inactive_file": MIB}]
)
def test_a_sleeping_container_shows_no_cpu_in_the_engines_stats(details):
    gauge = ContainerGauge(0)
    for now in (0.5, 1):
        gauge.read_stats(stats(0.4, 3 * MIB, details), now)
    usage = usage_of(gauge, 1)
    assert (usage.peak_cpus, usage.cpus, usage.peak_memory_bytes) == (0, 0, 2 * MIB)


@pytest.mark.parametrize("answer", [stats(0, 0), {"memory_stats": {}, "cpu_stats": None}])
def test_an_engine_that_measures_nothing_gives_no_usage(answer):
    gauge = ContainerGauge(0)
    gauge.read_stats(answer, 1)
    assert usage_of(gauge, 1) is None


def test_on_a_full_engine_elsewhere_only_the_busy_containers_count_as_starved():
    rates = {ContainerGauge(0): rate for rate in [0.2] * 10 + [0.01]}
    for now in range(21):
        for gauge, rate in rates.items():
            gauge.read_stats(stats(0.1 + rate * now, MIB), now)
        gauges.presume_starvation(list(rates), 2)
    assert [usage_of(gauge, 20).cpus for gauge in rates] == [0.96] * 10 + [0.01]


@pytest.mark.parametrize(
    ("threads", "ran", "waited", "wanted"), [(1, 1, 4, 1), (4, 1, 4, 4), (1, 0.1, 0.4, 0.02)]
)
def test_waiting_for_a_cpu_counts_as_wanting_one(monkeypatch, threads, ran, waited, wanted):
    monkeypatch.setattr(gauges, "read", lambda _: f"{int(ran * 1e9)} {int(waited * 1e9)} 9")
    gauge = gauges.Gauge(0)
    gauge.read_threads(map(str, range(threads)))
    gauge.record(5, threads * ran, MIB)
    assert usage_of(gauge, 5).cpus == wanted


def test_limits_are_found_in_the_cgroups_above(tmp_path):
    write(tmp_path, {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "a/memory.max": MIB})
    write(tmp_path, {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000})
    above = cgroups.own_and_above("cpu", "0::/a/b", str(tmp_path))
    assert list(map(cgroups.cpu_limit, above)) == [math.inf, 1.5, math.inf]
    assert min(map(cgroups.memory_limit, above)) == MIB
    assert min(map(cgroups.cpu_limit, cgroups.own_and_above("cpu", "1:cpu:/docker/x", str(tmp_path)))) == 0.5


@pytest.mark.parametrize(
    ("cpus", "passed", "in_container", "after"),
    [
        (3, True, False, (3, 0)),
        (1, True, False, (1.5, 1)),
        (1, False, False, (2, 2)),
        (1, True, True, (1.5, 2)),
    ],
)
def test_a_cost_rises_at_once_and_falls_only_by_what_a_pass_has_shown(cpus, passed, in_container, after):
    before = Cost(host_cpus=2, container_cpus=0 if cpus == 3 else 2)
    cost = learned(
        before, [Usage(peak_cpus=0, cpu_seconds=9, cpus=cpus)], passed=passed, in_container=in_container
    )
    assert (cost.host_cpus, cost.container_cpus) == after


@pytest.mark.parametrize(
    "stored", [None, [], {"hostCpus": "1"}, {"hostCpus": -1}, {"hostMemoryBytes": math.nan}]
)
def test_a_damaged_cost_is_none(stored):
    assert Cost.read(stored) is None


def test_a_lane_that_mostly_waits_draws_no_cpu_and_a_helper_thread_draws_no_second_one():
    assert list(map(cpu_amount, [0, 0.15, 0.52, 0.99, 1.2, 1.5, 2.5])) == [0, 0, 500, 950, 1000, 1500, 2000]


@pytest.mark.parametrize(
    ("host", "pods", "claims"),
    [
        (Size(4, 100 * MIB), False, {CPU_POOL: 3000, MEMORY_POOL: 100}),
        (Size(8, 100 * MIB), False, {CPU_POOL: 2000, "machine:host-cpu": 1000, MEMORY_POOL: 100}),
        (Size(8, 100 * MIB), True, {CPU_POOL: 1000, MEMORY_POOL: 1}),
    ],
)
def test_a_part_draws_its_splits_cost_from_the_machine_that_runs_each_piece(host, pods, claims):
    lane = SimpleNamespace(name="s-0", split_name="s", image="i")
    timings = Timings(lanes={"s": {"cost": Cost(1, MIB, 2, 500 * MIB).stored()}})
    capacity = Capacity(Size(4, 100 * MIB).limits(), host.limits(), pods)
    graph = with_machine_pools(Graph([Job("s-0", (), 1)], {}), [lane], timings, capacity)
    assert dict(graph.jobs[0].claims) == claims


def test_a_pod_asks_for_what_was_learned_only_where_nothing_is_given():
    service = {"name": "db", "resources": {"limits": {"cpu": "1"}}}
    pod = {
        "containers": [{"name": "lane", "resources": {"requests": {}, "limits": {}}}],
        "initContainers": [service],
    }
    add_learned_requests(pod, "lane", Cost(9, 9, 1.5, 100 * MIB))
    assert pod["containers"][0]["resources"] == {"requests": {"memory": "100Mi"}, "limits": {}}
    pod["initContainers"] = []
    add_learned_requests(pod, "lane", Cost(9, 9, 1.5, 200 * MIB))
    assert pod["containers"][0]["resources"]["requests"] == {"memory": "100Mi", "cpu": "1500m"}


class Machine:
    """Ten lanes on two CPUs, whose load and clock the test sets."""

    def __init__(self, cost=None):
        names, limits = list("abcdefghij"), {LANE_SLOTS: 10, CPU_POOL: 2000, MEMORY_POOL: 1000}
        costs = dict.fromkeys(names, cost) if cost else {}
        jobs = drawing([Job(name, ((LANE_SLOTS, 1),), 5) for name in names], costs, limits)
        plan = SimpleNamespace(
            jobs=jobs,
            graph=Graph(jobs, limits, costs=costs),
            options=SimpleNamespace(runner="docker"),
            selection=SimpleNamespace(lanes=[SimpleNamespace(name=name, image=None) for name in names]),
        )
        self.now, self.threads, self.free, self.busy = 0, 0, 1000, None
        self.dispatcher, self.meter = Dispatcher(jobs, limits), Meter()
        pressure = Pressure(2, 1000, lambda: self.threads, lambda: self.free)
        self.hold = LoadThrottle(plan, self.dispatcher, self.meter, pressure, lambda: self.now)

    def running_after(self, seconds):
        for _ in range(3):
            self.now += seconds / 3
            self.hold.look()
        while job := self.dispatcher.take():
            self.hold.apply(PoolsTaken(job=job.name))
            self.meter.accounts[job.name] = SimpleNamespace(lane=job.name, busy=lambda: self.busy)
        return len(self.meter.accounts)

    def end(self, lane):
        del self.meter.accounts[lane]
        self.dispatcher.finish(lane)
        self.hold.apply(PoolsFreed(job=lane))


@pytest.mark.parametrize(("busy", "running"), [(1, [4, 4, 4]), (0.01, [4, 10, 10])])
def test_without_history_lanes_start_as_those_before_turn_out_to_wait(busy, running):
    machine = Machine()
    machine.busy = busy
    assert [machine.running_after(0.1) for _ in running] == running


@pytest.mark.parametrize(
    ("cost", "threads", "free", "held", "free_again"),
    [
        (None, 4, 1000, 1, 4),
        (Cost(1), 4, 1000, 1, 2),
        (Cost(0.01), 4, 1000, 10, 10),
        (Cost(0.01), 0, 10, 1, 10),
    ],
)
def test_under_outside_load_one_lane_runs_and_light_ones_mind_only_memory(
    cost, threads, free, held, free_again
):
    machine = Machine(cost)
    machine.threads, machine.free = threads, free
    assert machine.running_after(0.3) == held
    machine.end("a")
    assert machine.running_after(0.3) == min(held, 9)
    machine.threads, machine.free = 0, 1000
    assert machine.running_after(0.3) == min(free_again, 9)


@pytest.mark.parametrize(
    ("cost", "busy", "running"),
    [(Cost(2), 0, [1, 2, 3]), (Cost(2), 1, [1, 1, 2]), (Cost(0, 900 * MIB), 0, [1, 1, 2])],
)
def test_lanes_that_wait_for_each_other_meet_in_the_end(cost, busy, running):
    machine = Machine(cost)
    machine.busy = busy
    assert [machine.running_after(seconds) for seconds in (0, 18, 30)] == running
