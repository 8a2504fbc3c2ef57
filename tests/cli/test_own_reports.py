"""A lane is judged only on the reports that it wrote."""

from support.project import until

WRITE = """echo '<testsuite><testcase name="t"/></testsuite>' >"""
# Long enough for the other lane to write, if it is let run.
LINGER = "touch started; for i in $(seq 8); do test -e junit.xml || sleep 0.1; done"
JUDGED = 'artifacts = "junit.xml"\njunit = "junit.xml"'


def test_a_lane_that_declares_nothing_cannot_lend_its_report(project):
    project.write("runner.sh", f"sleep 0.2; {WRITE} junit.xml")
    project.registry(f"""
        [settings]
        fail-fast = false
        order = "declared"
        [lanes.empty]
        {JUDGED}
        run = "{LINGER}"
        [lanes.script]
        run = "sh runner.sh"
        [lanes.copies]
        junit = "*.xml"
        run = 'sh runner.sh; cp j*l "$LANE_ARTIFACTS"'
    """)
    project.run("all", code=1)
    assert project.outcomes() == {"empty": "failed", "script": "passed", "copies": "passed"}


def test_a_second_run_waits_with_its_clock_stopped(project):
    project.registry(f"""
        [lanes.empty]
        {JUDGED}
        run = "touch started; until test -e go; do sleep 0.05; done; sleep 1"
        [lanes.writer]
        {JUDGED}
        timeout = "1s"
        run = '''{WRITE} junit.xml'''
    """)
    first = project.start("run", "empty")
    until((project.root / "started").exists)
    second = project.start("run", "writer")
    until(
        lambda: any("taking turns with empty" in each.read_text() for each in project.store.glob("*/*.jsonl"))
    )
    project.write("go")
    assert "no JUnit report" in project.finish(first, 1).err
    project.finish(second)


def test_lanes_that_cannot_touch_each_others_reports_run_together(project):
    meet = (
        "touch $LANE_NAME.here; until test -e a-1.here -a -e a-2.here -a -e plain.here; do sleep 0.02; done"
    )
    project.registry(f"""
        [lanes.a]
        matrix = {{ n = [1, 2] }}
        artifacts = "a{{{{n}}}}.xml"
        junit = "*.xml"
        run = '''{meet}; {WRITE} a$MATRIX_N.xml'''
        timeout = "20s"
        [lanes.plain]
        run = "{meet}"
        timeout = "20s"
    """)
    project.run("all")
    assert set(project.outcomes().values()) == {"passed"}


def test_what_cleanup_prints_brings_no_live_retry(project):
    project.registry("""
        [templates.t]
        live = true
        retries = 1
        retry-delay = "0s"
        [lanes]
        no-report = { extends = "t", junit = "junit.xml", run = "true", cleanup = "echo 429 Too Many Requests" }
        untidy = { extends = "t", run = "true", cleanup = "echo 429 Too Many Requests; false" }
    """)
    project.run("all", "--no-fail-fast", code=1)
    assert [len(lane["attempts"]) for lane in project.lanes().values()] == [1, 1]
