import json
import shutil
from pathlib import Path

import pytest

from dockerlanes.model.jobs import Job
from dockerlanes.model.results import Usage
from dockerlanes.reports.result_files import write_results
from support.story import Story

ORIGINAL = Path(__file__).parents[3] / "shared/original"
LIMITS = {"parallelism": 10, "docker": 10, "build-parallelism": 4, "db": 2}


def store_run(project, run_id, seconds=60, pool="db", limits=LIMITS):
    """Eight lanes, two at a time, after a build of 10 s."""
    folder = project.store / run_id
    folder.mkdir(parents=True)
    names = [f"api-{number}" for number in range(8)]
    claims = (("parallelism", 1), ("docker", 1), (pool, 1))
    jobs = [Job(name, claims, 1, "main", ("image:app",)) for name in names]
    jobs.append(Job("image:app", (("build-parallelism", 1),), 1, None))
    story = Story(folder, names, jobs=jobs, limits=limits)
    story.build("image:app", span=(0, 10))
    for number, name in enumerate(names):
        began = 10 + number // 2 * seconds
        story.attempt(
            name, span=(began, began + seconds), usage=Usage(peak_memory_bytes=3 << 29, peak_cpus=1.5)
        )
    write_results(folder, story.finish(10 + 4 * seconds))
    (folder / "plan.json").write_text(json.dumps({"lanes": [{"name": name, "weight": 1} for name in names]}))


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_it_names_the_bound_the_saving_and_the_flag_though_the_registry_is_broken(project):
    project.registry("[lanes")
    store_run(project, "one")
    learned = {
        "shaky": {"status": 0, "durationSeconds": 1, "outcomes": ["passed", "flaky", "failed", "passed"]},
        "heavy": {"status": 0, "durationSeconds": 30, "samples": [20, 20, 30, 30, 30]},
    }
    project.write(".artifacts/docker-tests/lane-timings.json", json.dumps({"version": 1, "lanes": learned}))
    lines = words(project.run("timings").out)
    assert {
        "api-0 1m00s 1 1.5 GiB 1.50",
        "image:app 10s",
        "Bound by the pool db (2): no order of the lanes beats 4m10s.",
        "db 2 → 4 2m00s sooner --limit db=4",
        "shaky 2 of 4 runs .~x.",
        "heavy 20s 30s +10s (+50%)",
    } <= set(lines)


def test_what_lanes_take_turns_for_is_never_raised(project):
    store_run(project, "one", pool="port 80", limits=LIMITS | {"port 80": 2})
    document = project.run("timings", "--json").json
    assert document["boundBy"] == {"kind": "pool", "name": "port 80", "seconds": 250}
    assert [change["kind"] for change in document["advice"]] == ["shards"]


def test_two_runs_stand_side_by_side(project):
    store_run(project, "old")
    store_run(project, "new", seconds=45, limits=LIMITS | {"db": 3})
    lines = words(project.run("timings", "new", "--compare", "old").out)
    assert {"change -1m00s (-24%)", "limits db 2 → 3", "api-0 1m00s 45s -15s (-25%)"} <= set(lines)
    compared = project.run("timings", "new", "--compare", "old", "--json").json["compared"]
    assert [each["changeSeconds"] for each in compared["changes"]] == [-15] * 8 + [0]


def test_downloaded_runs_are_read_together(project, make_project):
    store_run(project, "one")
    store_run(project, "two", seconds=70)
    document = make_project("elsewhere").run("timings", project.store, "--json").json
    assert [lane["elapsedSeconds"] for lane in document["lanes"]] == [70] * 8
    assert document["advice"] == []


@pytest.mark.skipif(not ORIGINAL.is_dir(), reason="the original's files are not here")
@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("summary.json", "addon-sweep-0"),
        ("lane-timings.json", "addon-sweep-0"),
        ("failures.json", "upgrade-old-user"),
    ],
)
def test_the_original_s_files_are_read_with_no_registry(project, name, first):
    shutil.copy(ORIGINAL / name, project.root)
    lines = words(project.run("timings", name).out)
    title = next(number for number, line in enumerate(lines) if line.startswith("Slowest lanes"))
    assert lines[title + 2].split()[0] == first


@pytest.mark.alone
def test_the_top_advice_saves_what_it_predicts(project):
    project.registry("""
        [pools]
        db = 2
        [lanes.api]
        matrix = { seconds = ["0.7", "0.8", "0.9", "1.0", "1.1", "1.2", "1.3", "1.4"] }
        pools = ["db"]
        estimate = "{{seconds}}s"
        run = "sleep $MATRIX_SECONDS"
    """)
    project.run("all")
    before = project.run("timings", "--json").json
    top = before["advice"][0]
    assert (before["boundBy"]["name"], top["flags"]) == ("db", ["--limit", "db=4"])
    project.run("all", *top["flags"])
    saved = before["elapsedSeconds"] - project.run("timings", "--json").json["elapsedSeconds"]
    assert saved == pytest.approx(top["savesSeconds"], rel=0.15)
