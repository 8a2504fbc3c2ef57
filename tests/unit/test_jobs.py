"""Jobs on disk, and the paths through their graph."""

import json
from dataclasses import replace

from pydantic import TypeAdapter

from dockerlanes.model.stored_jobs import StoredJob, pool_kind
from dockerlanes.planning.bounds import lower_bound
from dockerlanes.planning.critical_path import critical_paths, earliest_starts
from dockerlanes.planning.order import prioritise
from support.jobs import build, lane, limits_of, random_suite

JOBS = TypeAdapter(list[StoredJob])


def test_a_stored_job_has_the_keys_of_version_1_and_reads_back_whole():
    for seed in range(20):
        jobs, _ = random_suite(seed)
        text = JOBS.dump_json(jobs)
        assert JOBS.validate_json(text) == jobs, seed
        assert list(json.loads(text)[0]) == [
            "name",
            "claims",
            "estimate",
            "stage",
            "needs",
            "urgent",
            "guessed",
        ]


def test_a_reference_keeps_its_colons():
    (job,) = JOBS.validate_python([{"name": "pull:host:5000/db:16", "claims": [], "estimate": 1}])
    assert (job.kind, job.subject) == ("pull", "host:5000/db:16")


def test_stored_pools_say_their_kind():
    pools = ["parallelism", "docker", "live:openai", "port 5432"]
    assert list(map(pool_kind, pools)) == ["slots", "weight", "weight", "mutex"]


def test_paths_follow_a_lane_that_another_lane_needs():
    first = lane("first", 2, needs=("image:x",))
    jobs = [lane("long", 6), replace(lane("second", 5), needs=("first",)), first, build("image:x", 1)]
    assert earliest_starts(jobs) == [0, 3, 1, 0]
    assert critical_paths(jobs) == {"long": 6, "second": 5, "first": 7, "image:x": 8}
    assert lower_bound(jobs, limits_of(2)).seconds == 8
    ordered, schedule = prioritise(jobs, limits_of(2), "longest-first")
    assert ([job.name for job in ordered], schedule.makespan) == (["image:x", "first", "long", "second"], 8)
