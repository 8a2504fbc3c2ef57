from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from dockerlanes.analysis.merge import merge
from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.model.results import LaneResult, OmittedLane, Phase, Source, Summary
from dockerlanes.reports.merged_run import copy_results
from dockerlanes.selection.latest_results import unproven
from dockerlanes.store.runs import StoredRun

SOURCE = Source(commit="c1")
PLAN = PlanDocument(
    version=1,
    digest="d",
    source=SOURCE,
    lanes=[{"name": "a"}, {"name": "b"}],
    shards=[{"index": 1, "lanes": ["a"]}, {"index": 2, "lanes": ["b"]}, {"index": 3, "lanes": []}],
)


def span(minute):
    began = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)
    return {"started_at": began, "finished_at": began + timedelta(seconds=50), "elapsed_seconds": 50}


def result(name, word, minute):
    outcome = {"focused": "passed", "focused-failed": "failed"}.get(word, word)
    return LaneResult(
        name=name,
        command="",
        log_file="/etc/passwd",
        rerun_command="planted",
        status=int(outcome not in ("passed", "flaky")),
        recorded_outcome=outcome,
        focused=word.startswith("focused"),
        **span(minute),
    )


def run(minute, lanes, shard=None, folder=None, **fields):
    def absent(kind):
        return [OmittedLane(name=name, reason=kind) for name, word in lanes.items() if word == kind]

    results = [
        result(name, word, minute) for name, word in lanes.items() if word not in ("not-run", "skipped")
    ]
    usual = {
        "status": "passed" if all(each.passed for each in results) and not absent("not-run") else "failed",
        "plan_digest": "d",
        "source": SOURCE,
    }
    summary = Summary(
        run_id="shared",
        shard=shard,
        lanes=results,
        not_run=absent("not-run"),
        skipped=absent("skipped"),
        **span(minute) | usual | fields,
    )
    return StoredRun(folder or Path(f"/runs/{minute}-{shard}-{lanes}"), summary)


A, B = run(0, {"a": "passed"}, "1/3"), run(0, {"b": "passed"}, "2/3")


def verdict(*runs, plan=PLAN):
    forwards, backwards = (merge(plan, order).summary for order in (runs, runs[::-1]))
    assert forwards.status == backwards.status
    return forwards


def merged(*runs):
    return StoredRun(Path("/runs/merged"), verdict(*runs))


@pytest.mark.parametrize(
    ("history", "status"),
    [
        ("passed", "passed"),
        ("flaky", "passed"),
        *((word, "failed") for word in ("failed", "timed-out", "cancelled", "not-run", "skipped", "focused")),
        *((f"{word} passed", "passed") for word in ("failed", "cancelled", "not-run", "skipped")),
        *((f"passed {word}", "passed") for word in ("cancelled", "not-run", "skipped", "focused-failed")),
        *((f"failed {word}", "failed") for word in ("cancelled", "not-run", "skipped", "focused")),
        ("passed failed", "failed"),
        ("passed error", "failed"),
    ],
)
def test_a_lanes_latest_finished_result_counts(history, status):
    runs = [A, *(run(minute, {"b": word}, "2/3") for minute, word in enumerate(history.split()))]
    summary = verdict(*runs)
    assert summary.status == status
    assert sorted(lane.name for lane in [*summary.lanes, *summary.not_run]) == ["a", "b"]
    assert unproven([each.summary for each in runs], PLAN.names) == ([] if status == "passed" else ["b"])


def test_a_missing_shard_is_named_and_a_duplicate_does_not_stand_in_for_it():
    summary = verdict(A, run(1, {"a": "passed"}, "1/3"), run(0, {}, "3/3"))
    assert (summary.status, summary.reason) == ("failed", "shard 2/3 is missing")
    assert summary.not_run == [OmittedLane(name="b", reason="shard 2/3 is missing")]


@pytest.mark.parametrize(
    ("difference", "complaint"),
    [
        ({"plan_digest": "other"}, "another registry"),
        ({"plan_digest": None}, "another registry"),
        ({"source": Source(commit="c2")}, "another source"),
        ({"source": Source(commit="c1", changes="fix")}, "another source"),
        ({"source": Source()}, "another source"),
    ],
)
@pytest.mark.parametrize("plan", [PLAN, PLAN.model_copy(update={"source": Source()})])
def test_a_rerun_of_something_else_mends_nothing(difference, complaint, plan):
    summary = verdict(A, run(0, {"b": "failed"}, "2/3"), run(1, {"b": "passed"}, **difference), plan=plan)
    assert [lane.name for lane in summary.failures] == ["b"]
    assert complaint in summary.reason


def test_runs_that_agree_with_each_other_must_still_be_of_the_plans_commit():
    assert verdict(run(0, {"a": "passed", "b": "passed"}, source=Source(commit="c0"))).status == "failed"


@pytest.mark.parametrize(
    "trouble", [{"leftovers": ["container x"]}, {"status": "interrupted"}, {"status": "failed"}]
)
@pytest.mark.parametrize(("lanes", "shard"), [({"b": "passed"}, "2/3"), ({}, "3/3")])
def test_trouble_beyond_its_lanes_fails_a_shard_until_it_is_repeated(trouble, lanes, shard):
    runs = [A, B, run(1, lanes, shard, **trouble)]
    assert verdict(*runs).status == "failed"
    assert verdict(merged(*runs)).status == "failed"
    assert verdict(*runs, merged(*runs), run(2, lanes, shard)).status == "passed"


def test_a_failed_build_shows_until_its_lanes_have_passed():
    broken = run(0, {"b": "not-run"}, "2/3", phases=[Phase(name="image:x", status="failed", **span(0))])
    assert [phase.name for phase in verdict(A, broken).phases] == ["image:x"]
    mended = verdict(A, broken, run(1, {"b": "passed"}))
    assert (mended.status, mended.phases) == ("passed", [])


def test_an_earlier_merge_keeps_the_times_of_its_results():
    earlier = merged(run(9, {"a": "passed"}, "1/3"), B)
    assert verdict(earlier).status == "passed"
    assert verdict(earlier, run(5, {"b": "failed"})).status == "failed"
    assert verdict(merged(A), run(5, {"b": "passed"})).status == "passed"


def test_a_pass_does_not_replace_a_failure_that_ran_beside_it():
    assert verdict(A, run(0, {"b": "failed"}, "2/3"), run(0.5, {"b": "passed"}, "2/3")).status == "failed"


@pytest.mark.parametrize(("first", "second"), [("passed", "failed"), ("failed", "passed")])
def test_githubs_attempt_number_beats_a_wrong_clock(first, second):
    attempts = [
        run(minute, {"b": word}, "2/3", github={"runId": "7", "runAttempt": attempt})
        for minute, word, attempt in ((60, first, "9"), (0, second, "10"))
    ]
    assert verdict(A, *attempts).status == second


def test_a_failure_outside_the_plan_is_not_dropped():
    assert verdict(A, B, run(1, {"c": "failed"})).status == "failed"


def test_no_path_or_link_in_a_downloaded_run_is_followed(tmp_path):
    download, target, private = (tmp_path / name for name in ("in/run", "out/run", "private"))
    for folder in (download, target, private / "b"):
        folder.mkdir(parents=True)
    for file in (private / "b/key", private / "key.log", tmp_path / "in/up.log"):
        file.write_text("private")
    (download / "a.log").symlink_to(private / "key.log")
    (download / "b.log").write_text("b's")
    (download / "lanes").symlink_to(private)
    phases = [Phase(name="image:x", status="passed", log_file=str(private / "key.log"), **span(0))]
    stored = run(0, {"a": "failed", "b": "passed", "../up": "failed"}, folder=download, phases=phases)
    summary = copy_results(merge(PLAN, [stored]), target, [])
    assert [path for path in target.parent.rglob("*") if path != target] == [target / "b.log"]
    assert (summary.lanes[1].log_file, summary.lanes[1].rerun_command) == (
        str(target / "b.log"),
        "dockerlanes run b",
    )
