import pytest

from dockerlanes.planning.bounds import lower_bound
from dockerlanes.planning.order import prioritise
from dockerlanes.planning.shards import Shard, split
from support.jobs import build, lane, lanes, limits_of, names, random_suite, workloads


def slowest(shards):
    return max(shard.estimate for shard in shards)


@pytest.mark.parametrize("stagger", [0, 1.5])
def test_each_lane_is_in_one_shard_with_just_its_builds_and_a_true_estimate(stagger):
    for seed in range(25):
        jobs, limits = random_suite(seed, most_lanes=16)
        count = 1 + seed % 5
        shards = split(jobs, limits, count, stagger=stagger, effort=100)
        assert [shard.index for shard in shards] == list(range(1, count + 1))
        finals = {job.name for job in jobs if job.stage == "final"}
        assigned = sorted(name for shard in shards for name in shard.lanes if name not in finals)
        assert assigned == sorted(job.name for job in jobs if job.is_lane and job.name not in finals), seed
        assert all(finals <= set(shard.lanes) for shard in shards if shard.lanes)
        assert any(finals <= set(shard.lanes) for shard in shards)
        for shard in shards:
            own = [job for job in jobs if job.name in shard.lanes + names(shard.builds)]
            assert {need for job in own for need in job.needs} == set(names(shard.builds)), seed
            assert shard.estimate == prioritise(own, limits, "auto", stagger=stagger)[1].makespan, seed
        assert lower_bound(jobs, limits, stagger=stagger, machines=count).seconds <= slowest(shards) + 1e-6, (
            seed
        )


def test_the_same_jobs_give_the_same_split():
    jobs, limits = random_suite(3)
    assert split(jobs, limits, 3, effort=500) == split(jobs, limits, 3, effort=500)


def test_spare_shards_are_empty():
    assert split([lane("only", 2)], limits_of(1), 2) == [Shard(1, ["only"], [], 2), Shard(2, [], [], 0)]
    assert split([], limits_of(1), 1) == [Shard(1, [], [], 0)]


def test_lanes_that_take_turns_are_spread_out():
    jobs = [job for pair in zip(lanes(4), lanes(4, prefix="db", pools=["db"]), strict=True) for job in pair]
    assert slowest(split(jobs, limits_of(4, db=1), 2)) == 2


def test_lanes_that_need_a_slow_image_share_a_shard():
    images = [build(f"image:{index}", 50) for index in range(4)]
    users = [job for image in names(images) for job in lanes(40, prefix=image, needs=(image,))]
    shards = split(images + users, limits_of(4), 4, effort=0)
    assert sorted(names(shard.builds) for shard in shards) == [[image] for image in names(images)]


@pytest.mark.parametrize("live", [False, True])
def test_four_shards_of_the_workloads_are_within_five_percent_of_the_bound(live):
    for jobs, limits, _ in workloads(live):
        assert (
            slowest(split(jobs, limits, 4, effort=10_000))
            <= 1.05 * lower_bound(jobs, limits, machines=4).seconds
        )
