"""Shards of lanes that need lanes, and outputs that come out of containers."""

import io
import tarfile
from random import Random

import pytest

from dockerlanes.analysis.advice import advise
from dockerlanes.backends.outputs import unpack_output
from dockerlanes.model.jobs import LANE_SLOTS, WEIGHT_POOL, Job
from dockerlanes.planning.bounds import ROUNDING, lower_bound
from dockerlanes.planning.shards import split
from dockerlanes.util.errors import SetupError

LIMITS = {LANE_SLOTS: 2, WEIGHT_POOL: 2}
CLAIMS = ((LANE_SLOTS, 1), (WEIGHT_POOL, 1))


@pytest.mark.parametrize("seed", range(15))
def test_shards_hold_every_lane_with_its_prerequisites_and_repeat_no_other(seed):
    random, jobs = Random(seed), []
    for number, stage in enumerate(["main"] * 8 + ["tail"] * 2 + ["final"] * (seed % 2)):
        needs = tuple(job.name for job in jobs if random.random() < 0.15)
        jobs.append(Job(f"l{number}", CLAIMS, random.uniform(1, 9), stage, needs))
    shards = split(jobs, LIMITS, 3, effort=200)
    for job in jobs:
        homes = [shard for shard in shards if job.name in shard.lanes]
        assert all(set(job.needs) <= set(shard.lanes) for shard in homes)
        shared = job.stage == "final" or any(job.name in other.needs for other in jobs)
        assert len(homes) >= 1 if shared else len(homes) == 1
    assert lower_bound(jobs, LIMITS, machines=3).seconds <= max(each.estimate for each in shards) * ROUNDING


def test_a_chain_sets_the_bound_and_no_limit_or_shard_is_advised():
    jobs = [Job("a", CLAIMS, 4, "main"), Job("b", CLAIMS, 3, "main", ("a",))]
    advice = advise(jobs, LIMITS, {})
    assert advice.bound.seconds == advice.makespan == 7
    assert [type(change).__name__ for change in advice.changes] == ["SplitLane"]


@pytest.mark.parametrize("name", ["output/link/file", "output/../file"])
def test_an_output_is_never_written_outside_its_folder(tmp_path, name):
    archive, target = io.BytesIO(), tmp_path / "output"
    target.mkdir()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, kind in (
            ("output", tarfile.DIRTYPE),
            ("output/link", tarfile.SYMTYPE),
            (name, tarfile.REGTYPE),
        ):
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = kind, str(tmp_path)
            tar.addfile(entry)
    archive.seek(0)
    with pytest.raises(SetupError, match="out of place"):
        unpack_output(archive, target)
    assert not (tmp_path / "file").exists()
