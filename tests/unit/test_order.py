from dataclasses import replace
from statistics import mean

import pytest

from dockerlanes.planning import order
from dockerlanes.planning.bounds import Bound, lower_bound
from dockerlanes.planning.order import prioritise
from dockerlanes.planning.simulation import Schedule, simulate
from support.jobs import build, exclusive, lane, lanes, limits_of, names, random_suite, workloads


@pytest.mark.parametrize("stagger", [0, 1.5])
def test_every_order_keeps_all_jobs_predicts_itself_and_respects_the_bound(stagger):
    for seed in range(80):
        jobs, limits = random_suite(seed)
        bound = lower_bound(jobs, limits, stagger=stagger).seconds
        for rule in ("auto", "longest-first", "declared"):
            ordered, schedule = prioritise(jobs, limits, rule, stagger=stagger)
            assert sorted(names(ordered)) == sorted(names(jobs)) == sorted(schedule.starts), seed
            assert schedule == simulate(ordered, limits, stagger=stagger), seed
            assert bound <= schedule.makespan + 1e-6, seed


def test_alike_lanes_go_longest_first_under_auto():
    for seed in range(60):
        ordered, _ = prioritise(*random_suite(seed), "auto")
        previous = {}
        for job in (job for job in ordered if job.is_lane):
            kind = (job.claims, job.needs, job.urgent)
            assert job.estimate <= previous.get(kind, job.estimate), seed
            previous[kind] = job.estimate


def test_declared_keeps_the_order_and_longest_first_keeps_it_for_ties():
    jobs = [lane("c", 1), lane("b", 2, urgent=True), lane("a", 2), lane("d", 3)]
    assert names(prioritise(jobs, limits_of(2), "declared")[0]) == ["c", "b", "a", "d"]
    assert names(prioritise(jobs, limits_of(2), "longest-first")[0]) == ["d", "b", "a", "c"]


def test_auto_starts_short_lanes_early_when_their_pool_binds():
    jobs, limits = [*lanes(6, 3), *lanes(8, prefix="db", pools=["db"])], limits_of(3, db=1)
    assert prioritise(jobs, limits, "longest-first")[1].makespan == 14
    assert prioritise(jobs, limits, "auto")[1].makespan == 9


def test_builds_go_by_critical_path():
    builds = [build("slow", 5), build("package", 1), build("image", 1, ("package",))]
    jobs = [*builds, lane("short", 1, needs=("slow",)), lane("long", 9, needs=("image",))]
    assert names(prioritise(jobs, limits_of(2), "auto")[0])[:3] == ["package", "image", "slow"]


def test_a_lane_that_failed_last_time_and_its_builds_go_first():
    builds = [build("slow", 9), build("package"), build("image", needs=("package",))]
    jobs = [*builds, *lanes(9, 5, needs=("slow",)), lane("failed", 0.1, needs=("image",), urgent=True)]
    assert names(prioritise(jobs, limits_of(2), "auto")[0])[:3] == ["package", "image", "failed"]


def test_an_exclusive_lane_that_needs_nothing_runs_before_the_builds():
    limits = limits_of(4)
    jobs = [build("image"), *lanes(4, 5), exclusive(lane("alone"), limits)]
    assert prioritise(jobs, limits, "auto")[1].starts["alone"] == 0


@pytest.mark.parametrize("count", [2000, 25])
def test_identical_lanes_are_simulated_once(monkeypatch, count):
    calls = []
    monkeypatch.setattr(order, "simulate", lambda *args, **kw: calls.append(1) or simulate(*args, **kw))
    prioritise(lanes(count), limits_of(10), "auto")
    assert len(calls) == 1


def test_stagger_spaces_lanes_but_not_builds_and_durations_replace_estimates():
    jobs = [*lanes(3), build("image")]
    schedule = simulate(jobs, limits_of(3), stagger=2, durations={"lane-1": 7})
    assert list(schedule.starts.items()) == [("lane-0", 0), ("image", 0), ("lane-1", 2), ("lane-2", 4)]
    assert schedule.makespan == 9


def test_no_jobs_take_no_time():
    assert prioritise([], limits_of(1), "auto") == ([], Schedule(0, {}))
    assert lower_bound([], limits_of(1)).seconds == 0


@pytest.mark.parametrize(
    ("jobs", "stagger", "bound"),
    [
        ([build("image", 2), lane("long", 9, needs=("image",)), lane("b")], 0, Bound(11, "lane", "long")),
        (lanes(6, pools=["db"]), 0, Bound(3, "pool", "db")),
        (lanes(6, weight=3), 0, Bound(6, "pool", "docker")),
        ([build("image", 2), *lanes(8, needs=("image",))], 0, Bound(4, "pool", "parallelism")),
        ([exclusive(lane("alone"), limits_of(4)), *lanes(6, pools=["db"])], 0, Bound(4, "pool", "db")),
        (lanes(4), 2, Bound(7, "stagger", "stagger")),
    ],
)
def test_the_bound_names_what_sets_it(jobs, stagger, bound):
    assert lower_bound(jobs, limits_of(4, db=2), stagger=stagger) == bound


@pytest.mark.parametrize(("live", "target"), [(False, 1.02), (True, 1.04)])
def test_auto_packs_the_workloads_near_their_bound(live, target):
    ratios = []
    for jobs, limits, durations in workloads(live):
        makespan = simulate(prioritise(jobs, limits, "auto")[0], limits, durations=durations).makespan
        real = [replace(job, estimate=durations[job.name]) for job in jobs]
        ratios.append(makespan / lower_bound(real, limits).seconds)
    assert mean(ratios) <= target
