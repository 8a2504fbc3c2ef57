from collections import Counter
from random import Random

import pytest

from dockerlanes.dispatch import dispatcher as dispatcher_module
from dockerlanes.dispatch.dispatcher import Dispatcher
from dockerlanes.planning.simulation import simulate
from support.jobs import build, clamped, exclusive, lane, lanes, limits_of, names, random_suite


def take_all(dispatcher):
    return names(iter(dispatcher.take, None))


class Model:
    """A run with random events, beside a plain account of what may start."""

    def __init__(self, seed):
        self.rng = Random(seed)
        self.jobs, self.limits = random_suite(seed)
        self.dispatcher = Dispatcher(self.jobs, self.limits)
        self.state = dict.fromkeys(names(self.jobs), "waiting")
        self.results = Counter()

    def those(self, *states):
        return [job for job in self.jobs if self.state[job.name] in states]

    def held(self):
        return sum((Counter(dict(job.claims)) for job in self.those("running")), Counter())

    def may_start(self):
        stages = {None, "main"}
        if all(job.stage != "main" for job in self.those("waiting")):
            stages.add("tail")
        if all(job.stage in (None, "final") for job in self.those("waiting", "running", "paused")):
            stages.add("final")
        held = self.held()
        return [
            job
            for job in self.those("waiting")
            if job.stage in stages
            and all(self.state[need] == "passed" for need in job.needs)
            and all(held[pool] + amount <= self.limits[pool] for pool, amount in job.claims)
        ]

    def choices(self):
        """Play the run, and yield each answer of `take` with the jobs that could have started."""
        while not self.dispatcher.done:
            allowed, job = self.may_start(), self.dispatcher.take()
            yield job, allowed
            if job:
                self.state[job.name] = "running"
            else:
                self.random_event()

    def random_event(self):
        job = self.rng.choice(self.those("running", "paused"))
        if self.state[job.name] == "paused" and self.rng.random() < 0.8:
            self.dispatcher.resume(job.name)
            self.state[job.name] = "waiting"
        elif self.state[job.name] == "running" and self.rng.random() < 0.2:
            self.dispatcher.pause(job.name)
            self.state[job.name] = "paused"
        else:
            passed = self.rng.random() < 0.85
            dropped = names(self.dispatcher.finish(job.name, passed))
            self.state |= {job.name: "passed" if passed else "failed", **dict.fromkeys(dropped, "failed")}
            self.results.update([job.name, *dropped])


@pytest.mark.parametrize("patience", [0, dispatcher_module.OVERTAKES_PER_SLOT])
def test_random_runs_keep_every_limit_never_stall_and_end_each_job_once(monkeypatch, patience):
    monkeypatch.setattr(dispatcher_module, "OVERTAKES_PER_SLOT", patience)
    for seed in range(100):
        model = Model(seed)
        for job, allowed in model.choices():
            if job:
                assert job in allowed, seed
            else:
                assert model.those("running") or not allowed, seed
        assert model.results == Counter(names(model.jobs)), seed


def test_the_first_job_that_fits_starts_while_none_is_starved(monkeypatch):
    monkeypatch.setattr(dispatcher_module, "OVERTAKES_PER_SLOT", 1000)
    models = [model for model in map(Model, range(100)) if not any(job.urgent for job in model.jobs)]
    assert models
    for model in models:
        for job, allowed in model.choices():
            assert job == next(iter(allowed), None)


def test_a_lane_heavier_than_its_pool_of_one_runs_among_longer_lanes():
    limits = limits_of(4, one=1)
    heavy = clamped(lane("heavy", 2, weight=2, pools=["one"]), limits)
    jobs = [*lanes(3, 10), heavy, lane("short", 1, pools=["one"])]
    starts = simulate(jobs, limits).starts
    assert starts == {"lane-0": 0, "lane-1": 0, "lane-2": 0, "short": 0, "heavy": 10}


def test_tail_starts_once_no_main_lane_waits_and_final_once_all_have_ended():
    jobs = [lane("final", stage="final"), lane("tail", stage="tail"), lane("long", 5), *lanes(2)]
    starts = simulate(jobs, limits_of(2)).starts
    assert starts == {"long": 0, "lane-0": 0, "lane-1": 1, "tail": 2, "final": 5}


def test_a_paused_lane_frees_its_pools_and_the_tail_but_holds_back_final():
    dispatcher = Dispatcher(
        [lane("a"), lane("tail", stage="tail"), lane("final", stage="final")], limits_of(1)
    )
    assert take_all(dispatcher) == ["a"]
    dispatcher.pause("a")
    assert take_all(dispatcher) == ["tail"]
    dispatcher.finish("tail")
    assert take_all(dispatcher) == []
    dispatcher.finish("a")
    dispatcher.resume("a")
    assert take_all(dispatcher) == ["final"]


def test_a_resumed_lane_keeps_its_priority_and_can_end_while_it_waits():
    dispatcher = Dispatcher(lanes(3), limits_of(1))
    for _ in range(2):
        assert take_all(dispatcher) == ["lane-0"]
        dispatcher.pause("lane-0")
        dispatcher.resume("lane-0")
    dispatcher.finish("lane-0")
    assert take_all(dispatcher) == ["lane-1"]


def test_a_failed_build_drops_all_that_need_it_once():
    jobs = [build("package"), build("other"), build("image", needs=("package",)), lane("free")]
    dispatcher = Dispatcher([*jobs, lane("user", needs=("image", "other"))], limits_of(2))
    assert take_all(dispatcher) == ["package", "other", "free"]
    assert names(dispatcher.finish("package", passed=False)) == ["image", "user"]
    assert dispatcher.finish("other", passed=False) == []
    dispatcher.finish("free")
    assert dispatcher.done


def test_halt_drops_what_waits_and_starts_nothing_more():
    dispatcher = Dispatcher([build("image"), *lanes(3), lane("user", needs=("image",))], limits_of(2))
    take_all(dispatcher)
    for name in ("lane-0", "lane-1"):
        dispatcher.pause(name)
    dispatcher.resume("lane-0")
    assert names(dispatcher.halt()) == ["lane-0", "lane-2", "user"]
    dispatcher.resume("lane-1")
    for name in ("lane-0", "user", "image"):
        assert dispatcher.finish(name) == []
    assert take_all(dispatcher) == []
    assert not dispatcher.done
    dispatcher.finish("lane-1")
    assert dispatcher.done


LIMITS = limits_of(4, turn=1, a=1, b=1)
LATE = {"needs": ("image",)}


def stream():
    """Narrow lanes that never end together, about 150 s of them on four slots."""
    rng = Random(0)
    return [lane(f"narrow-{index}", rng.uniform(0.5, 1.5)) for index in range(600)]


@pytest.mark.parametrize("wide", [lane("wide", weight=4, **LATE), exclusive(lane("wide", **LATE), LIMITS)])
def test_a_wide_lane_that_is_ready_late_is_not_starved(wide):
    assert simulate([build("image"), wide, *stream()], LIMITS).starts["wide"] < 10


def test_a_lane_that_waits_for_a_long_one_does_not_keep_a_wide_one_starved():
    turns = [lane("long", 100, pools=["turn"]), lane("next", pools=["turn"])]
    jobs = [build("image", 20), *turns, lane("wide", weight=3, **LATE), *stream()]
    assert simulate(jobs, LIMITS).starts["wide"] < 35


def test_a_lane_in_two_busy_pools_is_not_starved():
    narrow = [lane(job.name, job.estimate, pools=["ab"[at % 2]]) for at, job in enumerate(stream())]
    jobs = [build("image"), lane("both", pools=["a", "b"], **LATE), *narrow]
    assert simulate(jobs, LIMITS).starts["both"] < 15


def test_slots_stay_busy_while_a_starved_lane_waits_for_a_long_one():
    jobs = [lane("long", 100), lane("wide", weight=4), *stream()]
    starts = simulate(jobs, LIMITS).starts
    assert starts["wide"] < 102
    assert sum(start < 100 for start in starts.values()) > 280


def test_room_is_kept_at_once_for_a_lane_that_failed_last_time():
    jobs = [build("image"), lane("wide", weight=4, urgent=True, **LATE), *stream()]
    assert simulate(jobs, LIMITS).starts["wide"] < 2.5
