from dockerlanes.planning.advice import RaiseLimit, SplitLane, UseShards, advise, worth
from dockerlanes.planning.bounds import Bound
from support.jobs import clamped, exclusive, lane, lanes, limits_of, random_suite


def test_a_pool_that_binds_is_named_and_raised():
    advice = advise(lanes(12, pools=["db"]), limits_of(10, db=2), {})
    assert (advice.bound, advice.makespan) == (Bound(6, "pool", "db"), 6)
    assert advice.changes == [RaiseLimit("db", 2, 4, 3), UseShards(2, 3)]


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
