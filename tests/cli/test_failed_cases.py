"""A failure names its test cases, with commands that work as they are pasted."""

import re
import shlex
import sys
from xml.etree.ElementTree import parse

PYTEST = (
    f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q -p no:cacheprovider"
    ' $LANE_FILES${LANE_CASE:+"::$LANE_CASE"} --junitxml "$LANE_ARTIFACTS/junit.xml"'
)
CART = """
    import pytest

    class TestCart:
        @pytest.mark.parametrize("item", ["it's $a, b::c*", "pen"])
        def test_add(self, item):
            assert item == "pen", "out of stock"
"""
SELECTOR = "TestCart::test_add[it's $a, b::c*]"


def report(outcome):
    pays = f'<testcase file="t/a.sh" name="pays" time="2">{outcome}</testcase>'
    return f'<testsuite>{pays}<testcase name="other"/></testsuite>'


def test_a_failed_case_is_named_everywhere_and_its_command_runs_it_alone(project):
    project.write("shop/tests/test_cart.py", CART)
    project.write(
        "shop/scenarios/lanes.toml",
        f"[lanes.api]\nfiles = ['tests/*.py']\njunit = 'junit.xml'\nrun = '{PYTEST}'",
    )
    project.commit()
    here, project.store = {"cwd": project.root / "shop"}, project.root / "shop/.artifacts/docker-tests"
    shown = project.run("all", "-j", "3", code=1, env={"GITHUB_ACTIONS": "true"}, **here).err
    command = shlex.join(["dockerlanes", "run", f"tests/test_cart.py::{SELECTOR}", "--parallelism", "3"])

    assert project.lanes()["api"]["reason"] == "1 test case failed: test_add[it's $a, b::c*]; exit 1"
    assert shown.count(f"failed {SELECTOR} (tests/test_cart.py:6)\n        AssertionError: out of stock") == 2
    assert shown.count(f"        {command}\n") == 2
    assert re.search(r"(?m)^::error file=shop/tests/test_cart.py,line=6,title=api.*out of stock", shown)
    for form in ("markdown", "junit"):
        assert command in project.run("report", "--format", form, **here).out

    project.run(*shlex.split(command)[1:], code=1, **here)
    assert [case["selector"] for case in project.lanes()["api"]["cases"]] == [SELECTOR]


def test_in_a_matrix_the_command_names_the_row_and_without_lane_case_there_is_none(project):
    project.write("t/a.sh", report("<failure/>"))
    project.write("t/b.sh", report("").replace("a.sh", "b.sh"))
    project.registry("""
        [templates.t]
        files = ["t/*.sh"]
        junit = "*.sh"
        [lanes.db]
        extends = "t"
        matrix = { version = ["17", "18"] }
        split = 2
        run = 'cp $LANE_FILES "$LANE_ARTIFACTS"; echo "case $LANE_CASE"'
        [lanes.whole]
        extends = "t"
        run = 'cp $LANE_FILES "$LANE_ARTIFACTS"'
    """)
    shown = project.run("all", "--no-fail-fast", code=1).err
    commands = sorted(set(re.findall(r"dockerlanes (run .*--case .*)", shown)))
    assert [each.split(" --fail-fast")[0].split()[:6] for each in commands] == [
        ["run", row, "--file", "t/a.sh", "--case", "pays"] for row in ("db-17", "db-18")
    ]
    assert "failed pays (t/a.sh)\n      dockerlanes run whole" in shown
    assert re.findall(r"(?m)^==> (.*) <==$", project.run("logs", "db-17").out) == ["db-17-0", "db-17-1"]
    project.run(*shlex.split(commands[1]), code=1)
    assert project.run("logs", "db-18").out.startswith("case pays\n")


def test_a_flaky_case_is_named_after_a_retry_and_after_a_merge(project):
    project.write("failing.xml", report('<failure message="card declined"/>'))
    project.write("passing.xml", report(""))
    project.registry("""
        [templates.t]
        junit = "*.xml"
        run = 'f=passing; [ -e $LANE_NAME.ran ] || f=failing; touch $LANE_NAME.ran; cp $f.xml "$LANE_ARTIFACTS"'
        [lanes]
        retried = { extends = "t", retries = 1, retry-delay = "0s" }
        rerun = { extends = "t" }
    """)
    project.write("plan.json", project.run("plan", "--json").out)
    assert "No run" in project.run("cases").err
    project.run("all", "--plan", "plan.json", "--no-fail-fast", "--log-dir", "runs/1", code=1)
    project.run("run", "rerun", "--plan", "plan.json", "--log-dir", "runs/2")
    shown = project.run("merge", "runs", "--plan", "plan.json").err

    assert shown.count("flaky pays\n        card declined") == 2
    flaky = parse(project.folder() / "junit.xml").findall("testsuite/testcase[@name='pays']/flakyFailure")
    assert [each.get("message") for each in flaky] == ["card declined"] * 2
    found = project.run("cases", "--flaky", "--json").json
    assert [(each["lane"], each["name"], each["flaky"], each["runs"]) for each in found["flakyCases"]] == [
        ("rerun", "pays", 1, 1),
        ("retried", "pays", 1, 1),
    ]
    assert "slowestCases" not in found
    assert re.search(
        r"Flakiest files.*t/a.sh +rerun +1 of 1 run.*Slowest cases.*pays +t/a.sh +\w+ +2s",
        project.run("cases").out,
        re.S,
    )


def test_timings_divides_an_attempt(project):
    project.registry("""
        lanes.a = { prepare = "sleep 0.05", run = "sleep 0.1", cleanup = "sleep 0.02", groups = ["smoke"] }
        lanes.b = { run = "true", groups = ["smoke"] }
    """)
    project.run("all")
    lane = next(each for each in project.run("timings", "--json").json["lanes"] if each["name"] == "a")
    spent = lane["timeSpent"]
    assert spent["prepare"] >= 0.05 and spent["command"] > 0 and spent["cleanup"] >= 0.02
    assert abs(sum(spent.values()) - spent.get("waiting", 0) - lane["elapsedSeconds"]) < 0.05
    assert re.search(r"time went\n +lane .*prepare .*command .*cleanup\n", project.run("timings").out)


def test_logs_prints_every_lane_of_a_group_and_every_part_of_a_split(project):
    project.registry("""
        lanes.a = { run = "echo from $LANE_NAME", groups = ["smoke"], split = 2 }
        lanes.b = { run = "echo from b", groups = ["smoke"] }
    """)

    def shown(*words):
        return re.findall(r"(?m)^(?:==>|from) \S+", project.run("logs", *words).out)

    project.run("all")
    parts = ["==> a-0", "from a-0", "==> a-1", "from a-1"]
    assert shown("smoke") == ["==> b", "from b", *parts]
    assert "none of these lanes" in project.run("logs", "a", "--service", "db", code=2).err
    for part in "01":
        project.run("run", f"a-{part}", "--log-dir", f"shards/{part}")
    assert shown("a", "shards") == parts
