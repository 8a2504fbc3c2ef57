from dockerlanes.analysis.advice import (
    DivideFile,
    MoreParts,
    RaiseLimit,
    Rebalance,
    SplitLane,
    UseShards,
    advise,
    worth,
)
from dockerlanes.analysis.split_work import SplitWork
from dockerlanes.planning.bounds import Bound
from dockerlanes.planning.part_counts import Work
from support.jobs import clamped, exclusive, lane, lanes, limits_of, random_suite


def test_a_pool_that_binds_is_named_and_raised():
    advice = advise(lanes(12, pools=["db"]), limits_of(10, db=2), {})
    assert (advice.bound, advice.makespan) == (Bound(6, "pool", "db"), 6)
    assert advice.changes == [RaiseLimit("db", 2, 4, 3), UseShards(2, 3)]


def split_advice(seconds, slots, *, fixed=0, longest=1, auto=False):
    names = [f"t-{number}" for number in range(len(seconds))]
    work = Work(fixed, sum(seconds) - fixed * len(seconds), longest)
    split = SplitWork("t", names, len(names), auto, work, list(map(str, range(40))), "0")
    jobs = [lane(name, each) for name, each in zip(names, seconds, strict=True)]
    return advise(jobs, limits_of(slots), {}, splits=[split]).changes


def test_advice_on_a_split_counts_its_balance_its_set_up_and_its_longest_file():
    assert split_advice([30, 10], 2) == [Rebalance("t", 10)]
    assert split_advice([20, 20], 4, fixed=10) == [MoreParts("t", 4, 5)]
    assert split_advice([30, 10], 2, longest=30) == [DivideFile("t", "0", 10)]


def test_an_automatic_split_would_use_more_slots():
    more_slots, shards = split_advice([20, 20], 2, auto=True)
    assert (more_slots.pool, more_slots.new, more_slots.saves, shards) == (
        "parallelism",
        4,
        10,
        UseShards(2, 10),
    )


def test_a_pool_is_raised_no_further_than_helps():
    advice = advise(lanes(45, pools=["service"]), limits_of(9, service=7), {})
    assert RaiseLimit("service", 7, 9, 2) in advice.changes


def test_parallelism_rises_with_the_limits_that_default_to_it():
    changes = advise(lanes(16), limits_of(4), {}).changes
    assert changes[0] == RaiseLimit("parallelism", 4, 8, 2, also=("docker", "tail-parallelism"))


def test_a_weight_limit_of_its_own_is_raised_alone():
    assert advise(lanes(16), limits_of(8, docker=2), {}).changes[0] == RaiseLimit("docker", 2, 4, 4)


def test_real_durations_decide_and_a_long_lane_is_split():
    advice = advise([*lanes(3), lane("slow")], limits_of(4), {"slow": 20})
    assert advice.bound == Bound(20, "lane", "slow")
    assert advice.changes == [SplitLane("slow", 2, 10)]


def test_no_limit_is_raised_for_lanes_that_would_still_run_alone():
    limits = limits_of(10, db=2)
    heavy = [clamped(job, limits) for job in lanes(6, weight=5, pools=["db"])]
    alone = [exclusive(job, limits) for job in lanes(6)]
    for jobs in (heavy, alone):
        assert advise(jobs, limits, {}).changes == [UseShards(2, 3)]


def test_a_fixed_pool_is_not_raised():
    advice = advise(lanes(6, pools=["port 80"]), limits_of(4, **{"port 80": 1}), {}, fixed={"port 80"})
    assert advice.changes == [UseShards(2, 3)]


def test_no_lanes_get_no_advice():
    assert advise([], limits_of(1), {}).changes == []


def test_savings_are_real_and_best_first():
    for seed in range(10):
        advice = advise(*random_suite(seed, most_lanes=12), {})
        savings = [round(worth(change), 6) for change in advice.changes]
        assert savings == sorted(savings, reverse=True), seed
        assert all(0 < saving < advice.makespan for saving in savings), seed


def test_no_limit_gets_the_credit_for_the_balance_that_comes_anyway():
    assert not any(isinstance(each, RaiseLimit | UseShards) for each in split_advice([30, 10], 10, auto=True))
