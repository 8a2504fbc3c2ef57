"""What a release stored must open in every later one. The files under tests/formats are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

from dockerlanes.selection.latest_results import unproven
from dockerlanes.store.plans import read_plan
from dockerlanes.store.runs import read_run
from dockerlanes.store.timings import read_timings

V1 = Path(__file__).parents[1] / "formats/v1"


@pytest.mark.parametrize("name", ["summary.json", "events.jsonl", "failures.json"])
def test_each_record_of_a_run_tells_what_to_rerun(name, tmp_path):
    shutil.copy(V1 / name, tmp_path)
    # The lane that failed is a final one, which failures.json does not say.
    checked = [] if name == "failures.json" else ["flaky", "passes"]
    assert unproven([read_run(tmp_path, pytest.fail).summary]) == [*checked, "fails", "waits"]


def test_a_summary_opens_whole():
    assert json.loads(read_run(V1, pytest.fail).summary.to_json()) == json.loads(
        (V1 / "summary.json").read_text()
    )


def test_a_plan_and_timings_open():
    assert sorted(read_plan(V1 / "plan.json").names) == ["fails", "flaky", "passes", "waits"]
    timings = read_timings(V1 / "lane-timings.json")
    assert (timings.damage, sorted(timings.lanes), list(timings.builds)) == (
        None,
        ["fails", "flaky", "passes"],
        ["package:app"],
    )
