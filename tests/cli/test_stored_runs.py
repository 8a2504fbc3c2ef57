import xml.etree.ElementTree as ET

import pytest

from dockerlanes.reports.result_files import write_results
from support.story import mixed_story, play_mixed


@pytest.fixture
def stored(project):
    """One run, and no registry."""
    folder = project.store / "mixed"
    folder.mkdir(parents=True)
    write_results(folder, play_mixed(mixed_story(folder)))
    return folder


def test_runs_reads_only_the_head_of_a_summary_and_survives_a_damaged_run(project, stored):
    summary = stored / "summary.json"
    summary.write_text(summary.read_text().partition('"command"')[0])
    project.write(".artifacts/docker-tests/damaged/summary.json", "{")
    result = project.run("runs")
    rows = {row.split()[0]: " ".join(row.split()) for row in result.out.splitlines()}
    assert rows["damaged"] == "damaged unreadable"
    assert rows["mixed"].startswith("mixed failed")
    assert rows["mixed"].endswith("10s 1 passed, 1 flaky, 1 failed, 1 not run, 1 skipped")
    assert "damaged/summary.json is damaged" in result.err


def test_a_report_is_printed_in_each_format(project, stored):
    assert project.run("report", "--format", "html").out == (stored / "report.html").read_text()
    assert ET.fromstring(project.run("report", "mix", "--format", "junit").out).get("failures") == "1"
    assert "the cause" in project.run("report", stored / "failures.json").out


def test_no_report_speaks_for_several_runs(project, stored):
    (other := project.store / "other").mkdir()
    write_results(other, play_mixed(mixed_story(other)))
    assert "dockerlanes merge" in project.run("report", project.store, code=2).err


def test_logs_suggests_a_name_and_follows_no_link(project, stored):
    assert "did you mean 'broken'?" in project.run("logs", "borken", code=2).err
    (stored / "good.log").symlink_to(project.write("private.txt", "mine"))
    assert "not a regular file" in project.run("logs", "good", code=2).err


def test_a_live_run_is_listed_and_its_lanes_are_followed_to_their_own_ends(project):
    project.registry("""
        [packages.app]
        build = 'echo building; touch "$PACKAGE_OUT/app"'
        [lanes.first]
        needs = ["app"]
        run = "echo waiting; until [ -e go ]; do sleep 0.05; done"
        [lanes.second]
        needs = ["app"]
        retries = 1
        retry-delay = "300ms"
        run = "echo try $LANE_ATTEMPT; [ $LANE_ATTEMPT = 2 ]"
        [lanes.last]
        stage = "final"
        run = "until [ -e end ]; do sleep 0.05; done"
    """)
    running = project.start("all", "-j", "1", "--order", "declared")
    project.await_log("first", "waiting")
    following = project.start("logs", "second", "--follow")
    (listed,) = project.run("runs", "--json").json["runs"]
    assert (listed["status"], listed["counts"]) == ("running", {"running": 1, "waiting": 2})
    assert "building" in project.run("logs", "package:app").out
    project.write("go")
    followed = project.finish(following).out
    assert "try 2" in followed
    assert running.poll() is None
    project.write("end")
    project.finish(running)
    assert followed == project.log("second")
