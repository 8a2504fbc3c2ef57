"""File times, the deal, and the number of parts."""

import random

import pytest

from dockerlanes.model.file_times import FileTimes
from dockerlanes.model.jobs import Job
from dockerlanes.model.results import AttemptResult, LaneResult, now
from dockerlanes.planning.deal import LONGEST_LIST_BYTES, by_time, in_order, list_bytes
from dockerlanes.planning.part_counts import AutoSplit, part_counts
from dockerlanes.store.file_times import after_lanes


def attempt(seconds, status=0, **fields):
    return AttemptResult(
        attempt=1, status=status, started_at=now(), finished_at=now(), elapsed_seconds=seconds, **fields
    )


def part(files, *attempts):
    return LaneResult.model_construct(status=attempts[-1].status, files=files, attempts=list(attempts))


def known(seconds, fixed=0, **fields):
    overheads = [(1, fixed), (100, fixed)] * 8
    return FileTimes(seconds={path: [each] for path, each in seconds.items()}, overheads=overheads, **fields)


def uneven(count, seed):
    draw = random.Random(seed)
    return {f"f{number:03}": round(draw.lognormvariate(0, 1), 3) for number in range(count)}


def over_the_bound(deal, seconds):
    bound = max(sum(seconds.values()) / len(deal), *seconds.values())
    return max(sum(map(seconds.get, files)) for files in deal) / bound


def test_every_deal_has_each_file_once_and_no_empty_part():
    for seed in range(300):
        draw = random.Random(seed)
        files = sorted(uneven(draw.randint(1, 30), seed))
        history = {
            path: draw.choice([0, 0, 0.001, 1, 500]) for path in [*files, "gone"] if draw.random() < 0.7
        }
        parts = draw.randint(1, len(files))
        deal = by_time(files, parts, known(history, inferred=draw.random() < 0.5, failed=["gone", files[-1]]))
        assert len(deal) == parts
        assert all(deal)
        assert sorted(path for own in deal for path in own) == files


@pytest.mark.parametrize("count", [40, 400])
def test_known_times_balance_the_parts(count):
    for seed in range(20):
        seconds = uneven(count, seed)
        assert over_the_bound(by_time(sorted(seconds), 4, known(seconds)), seconds) < 1.02


def test_failed_files_go_first_and_then_new_ones():
    times = known({"a": 1, "b": 1, "d": 1}, failed=["d"])
    assert in_order([list("abcd")], times) == [list("dcab")]


def test_balance_never_overfills_the_variable():
    seconds = {f"{number:0100}": 0.001 for number in range(2000)} | {"slow": 100}
    assert max(map(list_bytes, by_time(sorted(seconds), 2, known(seconds)))) <= LONGEST_LIST_BYTES


def test_a_lane_without_reports_is_balanced_after_a_few_runs():
    before, after = [], []
    for seed in range(10):
        seconds, times = uneven(200, seed), FileTimes()
        deals = []
        for _ in range(5):
            deals.append(by_time(sorted(seconds), 4, times))
            parts = [part(own, attempt(sum(map(seconds.get, own)))) for own in deals[-1]]
            times = after_lanes(times, parts, seconds, "")
        before.append(over_the_bound(deals[0], seconds))
        after.append(over_the_bound(deals[-1], seconds))
    assert sum(after) / 10 < 1.08 < 1.15 < sum(before) / 10


def test_the_cost_of_a_part_is_told_from_that_of_a_file():
    groups = [list("a"), list("bcd"), list("efghijkl")]
    parts = [part(own, attempt(8 + 1.5 * len(own), file_seconds=dict.fromkeys(own, 1))) for own in groups]
    times = after_lanes(FileTimes(), parts, "abcdefghijkl", "")
    assert times.overhead == pytest.approx((8, 0.5), rel=0.05)
    assert times.estimate(["a", "new"]) == pytest.approx(11, rel=0.02)


def test_a_runner_with_workers_teaches_shares_of_the_real_time():
    times = after_lanes(FileTimes(), [part(["a", "b"], attempt(4, file_seconds={"a": 6, "b": 2}))], "ab", "")
    assert times.costs("ab") == {"a": 3, "b": 1}


def test_one_slow_run_does_not_move_a_file_and_removed_files_are_forgotten():
    times = known({"a": 1, "gone": 1})
    for seconds in (1, 1, 1, 9):
        times = after_lanes(times, [part(["a"], attempt(seconds, file_seconds={"a": seconds}))], ["a"], "")
    assert times.seconds == {"a": [1, 1, 9]}
    assert times.costs("a") == {"a": 1}


def test_a_failure_marks_its_files_until_they_pass():
    tied = part(["a", "b"], attempt(9, 1, failed_files=["b"], file_seconds={"a": 1}))
    times = after_lanes(FileTimes(), [tied, part(["c", "d"], attempt(9, 1))], "abcd", "")
    assert (times.failed, times.seconds, times.overheads) == (list("bcd"), {"a": [1]}, [])
    assert after_lanes(times, [part(["b", "c"], attempt(1))], "abcd", "").failed == ["d"]


def counts(
    times, files=40, *, others=(), weight=1, guessed=False, timeout=7200, names="t", snapshot=False, **options
):
    claims = (("parallelism", 1), ("docker", weight))
    jobs = [Job(name, claims, 60, "main") for name in names]
    jobs += [
        Job(f"other-{at}", claims, seconds, "main", guessed=guessed) for at, seconds in enumerate(others)
    ]
    splits = dict.fromkeys(
        names, AutoSplit([str(number) for number in range(files)], times, timeout, snapshot)
    )
    return list(part_counts(splits, jobs, {"parallelism": 4, "docker": 4}, **options).values())


def even(seconds, fixed, **more):
    return known({str(number): seconds for number in range(40)} | more, fixed)


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        (FileTimes(), {}, [4]),
        (FileTimes(), {"shards": 3}, [12]),
        (FileTimes(), {"weight": 2}, [2]),
        (FileTimes(), {"files": 3}, [3]),
        (FileTimes(), {"files": 0}, [1]),
        (FileTimes(), {"names": "tu"}, [2, 2]),
        (FileTimes(), {"cpus": 1}, [2]),
        (FileTimes(), {"cpus": 1, "shards": 3}, [6]),
        (FileTimes(), {"cpus": 8}, [4]),
        (FileTimes(), {"cpus": 2, "snapshot": True}, [2]),
        (even(5, 1), {"cpus": 2, "snapshot": True}, [4]),
        (even(5, 1), {"cpus": 1}, [4]),
        (even(5, 1), {}, [4]),
        (even(5, 1), {"shards": 2}, [8]),
        (even(5, 1), {"names": "tu"}, [2, 2]),
        # The set-up is nearly all of it.
        (even(0.005, 8), {}, [1]),
        (even(0, 0), {}, [1]),
        # One file, or another lane, takes as long as the rest.
        (even(1, 1, **{"0": 40}), {}, [2]),
        (even(5, 1), {"others": [600]}, [1]),
        (even(5, 1), {"others": [100, 100]}, [2]),
        (even(5, 1), {"others": [600], "guessed": True}, [3]),
        (even(5, 1), {"others": [600], "timeout": 150}, [3]),
    ],
)
def test_the_number_of_parts(times, options, expected):
    assert counts(times, **options) == expected
