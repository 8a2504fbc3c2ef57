"""The run loop, with jobs that only sleep, on a clock that jumps to the next timer."""

import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from dockerlanes.backends.built import BuiltImage
from dockerlanes.dispatch.run_turns import Share
from dockerlanes.dispatch.shared_claims import SharedClaims
from dockerlanes.execution.build_jobs import BuildOutcome
from dockerlanes.execution.loop import RunLoop
from dockerlanes.execution.shared_pools import SharedPools
from dockerlanes.model.jobs import LANE_SLOTS, Job
from dockerlanes.planning.simulation import simulate
from dockerlanes.util.concurrency import Trigger
from unit.virtual_time import run_in_virtual_time

IMAGE = Job("image:app", (), 2.0, kind="image", subject="app")


def lane(name, seconds=1.0, needs=()):
    return Job(name, ((LANE_SLOTS, 1),), seconds, "main", needs)


def run_loop(jobs, slots, *, stagger=0, failure_limit=0, failing=(), retried=()):
    """Return the events, and each attempt's lane, start, slot and images."""
    events, attempts, seconds = [], [], {job.name: job.estimate for job in jobs}
    options = SimpleNamespace(start_gap=stagger, failure_limit=failure_limit)
    run = SimpleNamespace(registry=None, options=options, emit=events.append, stop_scheduling=Trigger())

    async def build(job, built, slot):
        await anyio.sleep(job.estimate)
        product = None if job.name in failing else BuiltImage("id", "tag")
        return BuildOutcome(SimpleNamespace(reason="exit 1"), product)

    async def attempt(name, built, reservation):
        await reservation.await_turn()
        attempts.append((name, anyio.current_time(), reservation.take_slot(), list(built.images)))
        await anyio.sleep(seconds[name])
        reservation.occupy(None)

    async def run_lane(name, built, reservation):
        await attempt(name, built, reservation)
        if name in retried:
            await reservation.rest(0.5)
            await attempt(name, built, reservation)
        return name not in failing

    async def main():
        builds = SimpleNamespace(build=build, cancel=lambda _: None)
        own, claims = Share("", 0, "run", "", "", "", "run"), SharedClaims(jobs, {LANE_SLOTS: slots}, {}, {})
        with tempfile.TemporaryDirectory() as ledger:
            pools = SharedPools(own, claims, Path(ledger), events.append)
            await RunLoop(run, pools, builds, run_lane, lambda *_: anyio.sleep(0)).run()

    run_in_virtual_time(main)
    return events, attempts


def abandoned(events):
    return {event.lane: event.reason for event in events if event.event == "lane-abandoned"}


@pytest.mark.parametrize("seed", range(10))
def test_lanes_start_when_the_simulation_says_and_in_the_lowest_slots(seed):
    rng = random.Random(seed)
    jobs = [IMAGE, *(lane(f"l{n}", rng.uniform(1, 9), rng.choice([(), (IMAGE.name,)])) for n in range(20))]
    slots, stagger = rng.randint(1, 5), rng.choice([0, 0.7])
    _, attempts = run_loop(jobs, slots, stagger=stagger)
    starts = {IMAGE.name: 0} | {name: start for name, start, _, _ in attempts}
    assert starts == pytest.approx(simulate(jobs, {LANE_SLOTS: slots}, stagger=stagger).starts)
    assert {slot for _, _, slot, _ in attempts} == set(range(slots))


def test_a_lane_that_waits_for_a_retry_frees_its_pools_and_its_slot():
    events, attempts = run_loop([lane("a"), lane("b")], 1, retried={"a"})
    assert attempts == [("a", 0, 0, []), ("b", 1, 0, []), ("a", 2, 0, [])]
    assert [(event.event, event.job) for event in events] == [
        (event, job) for job in "aba" for event in ("pools-taken", "pools-freed")
    ]


def test_a_lane_gets_what_was_built_and_is_dropped_if_that_failed():
    jobs = [IMAGE, lane("a", needs=(IMAGE.name,))]
    assert run_loop(jobs, 1)[1] == [("a", 2, 0, ["app"])]
    events, attempts = run_loop(jobs, 1, failing={IMAGE.name})
    assert (attempts, abandoned(events)) == ([], {"a": "image:app: exit 1"})


def test_fail_fast_drops_the_waiting_lanes_and_lets_the_running_end():
    events, attempts = run_loop([lane("a"), lane("b", 5), lane("c")], 2, failure_limit=1, failing={"a"})
    assert [name for name, *_ in attempts] == ["a", "b"]
    assert abandoned(events) == {"c": "fail-fast after a"}
    assert (events[-1].event, events[-1].job) == ("pools-freed", "b")
