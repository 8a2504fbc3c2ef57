import pytest

from dockerlanes.analysis import trends
from dockerlanes.analysis.advice import RaiseLimit
from dockerlanes.analysis.run_analysis import RunAnalysis, flags_for
from dockerlanes.model import events
from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.model.timings import Timings
from support.jobs import lanes, limits_of
from support.story import Story

OUTCOMES = {".": "passed", "~": "flaky", "x": "failed"}


@pytest.mark.parametrize(
    ("history", "is_flaky"),
    [("....", False), ("..xx", False), (".xx.", False), ("xxxx", False), ("..~.", True), (".x.x", True)],
)
def test_a_break_is_not_a_flake(history, is_flaky):
    timings = Timings({"lane": {"status": 0, "outcomes": [OUTCOMES[mark] for mark in history]}})
    assert bool(trends.flaky(timings)) == is_flaky


@pytest.mark.parametrize(
    ("samples", "is_slowing"),
    [
        ([10, 10, 13, 14, 15], True),
        ([10, 10, 10, 10, 90], False),
        ([10, 10, 11, 11, 11], False),
        ([0.1, 0.1, 0.5, 0.5, 0.5], False),
        ([10, 20, 20, 20], False),
    ],
)
def test_noise_and_one_slow_run_are_no_trend(samples, is_slowing):
    assert bool(trends.slowing(Timings({"lane": {"status": 0, "samples": samples}}))) == is_slowing


def test_a_limit_that_was_set_itself_is_typed_beside_parallelism():
    change = RaiseLimit("parallelism", 4, 8, 1, also=("docker", "tail-parallelism"))
    assert flags_for(change, set()) == ["-j", "8"]
    assert flags_for(change, {"docker"}) == ["-j", "8", "--weight-limit", "8"]


def test_advice_keeps_the_stagger_and_leaves_out_what_never_ran(tmp_path):
    *ran, absent = jobs = lanes(4)
    story = Story(tmp_path, [job.name for job in jobs], jobs=jobs, limits=limits_of(10))
    for number, job in enumerate(ran):
        story.attempt(job.name, span=(5 * number, 5 * number + 2))
    story.tell(events.LaneAbandoned(lane=absent.name, reason="fail-fast"))
    plan = PlanDocument(version=1, digest="", lanes=[], stagger_seconds=5)
    bound = RunAnalysis("run", story.finish(12), plan).advice.bound
    assert (bound.kind, bound.seconds) == ("stagger", 12)
