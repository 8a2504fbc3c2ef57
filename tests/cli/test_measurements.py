import pytest

from dockerlanes.analysis.baseline import Change, Figure, changes_from, figures_of
from dockerlanes.evidence.junit import read_report
from dockerlanes.evidence.measurements import masked, read_lines, statistics_of
from dockerlanes.model.results import AttemptResult, Summary
from dockerlanes.secrets.masking.masker import Masker

SPAN = {"startedAt": "2026-01-01T00:00:00Z", "finishedAt": "2026-01-01T00:00:00Z"}


def test_rounds_give_statistics_and_a_baseline_that_gates(project):
    project.write(
        "r.xml",
        '<testsuite><testcase name="t"><properties><property name="n" value="3"/></properties></testcase></testsuite>',
    )
    project.registry("""
        [lanes.a]
        junit = "r.xml"
        run = '''
        cp r.xml "$LANE_ARTIFACTS"
        echo "<b>|boot $((LANE_ATTEMPT * ${SLOW-10})) ms" >> "$LANE_MEASUREMENTS"'''
        """)
    done = project.run("all", "--warmup", 1, "--repeat", 3)
    assert "30 ms" in done.err + done.out
    lane = project.lanes()["a"]
    found = {each.pop("name"): each for each in lane["measurements"]}
    assert found["<b>|boot"] == {
        "unit": "ms",
        "count": 3,
        "mean": 30,
        "median": 30,
        "p95": 40,
        "min": 20,
        "max": 40,
    }
    assert (found["lane time"]["count"], found["t:n"]["median"], lane["exitCodes"]) == (3, 3, {"0": 4})
    assert "<td>&lt;b&gt;|boot</td><td>30 ms</td>" in (project.folder() / "report.html").read_text()
    base = project.root / "base.json"
    base.write_text(project.run("timings", "--json").out, encoding="utf-16")
    assert "+0%" in project.run("timings", "--compare", base, "--fail-over", "0%").out
    project.run("all", env={"SLOW": "36"})
    assert "+20%" in project.run("timings", "--compare", base, "--fail-over", "20%", code=1).err
    for arguments in (["--fail-over", "20%"], ["--compare", base, "--fail-over", "0.2"]):
        assert "--fail-over" in project.run("timings", *arguments, code=2).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_well_formed_lines_count(tmp_path, encoding):
    file = tmp_path / "m"
    file.write_text("a 1\r\n\r\n# note\r\nb nan\nc 1e999\nd 1,5\ne 1 two words\n\ufeff f -2.5e1 ms", encoding)
    readings, problem = read_lines(file)
    assert readings == [("a", "1", None), ("f", "-2.5e1", "ms")]
    assert problem.startswith("line 4 ")
    (tmp_path / "link").symlink_to(file)
    assert read_lines(tmp_path / "link") == ([], "$LANE_MEASUREMENTS is not a plain file")


def test_no_secret_becomes_a_measurement():
    readings = [("pin", "48151623", None), ("x-hunter2-key", "1", "hunter2-key")]
    found = masked(readings, Masker(["48151623", "hunter2-key"]).text, "***")
    assert [(each.name, each.unit) for each in found] == [("x-***", "***")]


def test_only_numeric_properties_of_the_tests_count(project):
    pairs = {"java.version": "17", "rows": "5", "host": "ci"}
    listed = "".join(f'<property name="{name}" value="{value}"/>' for name, value in pairs.items())
    report = project.write("r.xml", f"<testsuite><properties>{listed}</properties></testsuite>")
    assert read_report(report).readings == [("rows", "5", None)]


@pytest.mark.parametrize(
    ("name", "before", "after", "fails"),
    [
        ("boot", 0.5, 0.6, True),
        ("boot", 100, 119, False),
        ("boot", 0, 0, False),
        ("boot", 0, 1, True),
        ("boot", 1, None, True),
        ("lane time", 0.01, 0.05, False),
        ("lane time", 1, 1.3, True),
        ("peak memory", 2, 9, False),
        ("peak memory", 100, None, True),
    ],
)
def test_what_fails_the_gate(name, before, after, fails):
    figure = Figure(
        lane="a", name=name, count=1, **dict.fromkeys(["mean", "median", "p95", "min", "max"], before)
    )
    assert Change(figure, after).exceeds(20) == fails


def test_a_split_is_one_lane_and_has_no_figures_once_a_part_fails():
    def run(*statuses):
        results = [{"status": status, "elapsedSeconds": 2, **SPAN} for status in statuses]
        common = {"split": "s", "command": "", "logFile": "", "rerunCommand": ""}
        lanes = [
            {"name": f"s-{number}", "attempts": [{"attempt": 1, **each}], **each, **common}
            for number, each in enumerate(results)
        ]
        return Summary(status="passed", lanes=lanes, **SPAN)

    base = figures_of(run(0, 0))
    assert [(each.lane, each.median) for each in base] == [("s", 4)]
    assert [each.after for each in changes_from(base, run(0, 1))] == [None]


def test_some_parts_of_a_split_do_not_pass_for_all_of_it(project, tmp_path):
    project.registry("[lanes.s]\nsplit = 3\nrun = 'echo t $LANE_INDEX >> \"$LANE_MEASUREMENTS\"'")
    gate = ["--compare", tmp_path / "whole", "--fail-over", "100000%"]
    project.run("all", "--log-dir", tmp_path / "whole")
    for part in range(3):
        project.run("run", f"s-{part}", "--log-dir", tmp_path / "parts" / str(part))
        project.run("timings", tmp_path / "parts", *gate, code=0 if part == 2 else 1)


def test_a_retry_of_some_files_keeps_the_figures_of_the_others():
    def attempt(status, seconds, values, files=None):
        found = [{"name": name, "value": value} for name, value in values]
        return AttemptResult(
            attempt=1, status=status, elapsed_seconds=seconds, measurements=found, files=files, **SPAN
        )

    attempts = [
        attempt(1, 60, [("a:n", 99), ("b:n", 5), ("shared", 1), ("shared", 9)]),
        attempt(1, 3, [("a:n", 98), ("shared", 1)], ["a"]),
        attempt(0, 2, [("a:n", 4), ("shared", 1), ("late", 7)], ["a"]),
    ]
    found = {each.name: each.median for each in statistics_of(attempts, with_usage=True)}
    assert found == {"lane time": 60, "a:n": 4, "b:n": 5, "shared": 5, "late": 7}


def test_no_value_slips_past_the_gate(project):
    project.registry(r"""
        lanes.a.run = 'printf "t 900 ms\n$MORE" >> "$LANE_MEASUREMENTS"'
        lanes.new.run = "true"
    """)
    project.run("run", "a", env={"MORE": ""})
    base = project.write("base.json", project.run("timings", "--json").out)
    gate = ["timings", "--compare", base, "--fail-over", "100000%"]
    project.run("all", env={"MORE": ""})
    assert "no figures for new" in project.run(*gate).err
    project.run("all", env={"MORE": "t 2.5 s"})
    assert "missing" in project.run(*gate, code=1).err
    assert "line 2 of $LANE_MEASUREMENTS" in project.run("all", env={"MORE": "t 2,500 ms"}, code=1).err
    project.write(base, '{"version": 1, "lanes": [], "boundBy": null}')
    assert "has no measurements" in project.run(*gate, code=2).err


def test_a_part_that_wrote_lines_is_retried_whole(project):
    project.write("t/a.t")
    project.write("t/b.t")
    project.registry("""
        [lanes.s]
        files = "t/*.t"
        split = 1
        retries = 1
        retry-delay = "1ms"
        junit = "r.xml"
        run = "sh runner $LANE_FILES"
    """)
    project.write(
        "runner",
        """
        exec >"$LANE_ARTIFACTS/r.xml"
        echo "<testsuite>"
        for file; do case $file:$LANE_ATTEMPT in
            t/b.t:1) failure="<failure/>" ;;
            t/a.t:*) failure=; echo "request 1000" >>"$LANE_MEASUREMENTS" ;;
            *) failure=; echo "request 10" >>"$LANE_MEASUREMENTS" ;;
        esac; echo "<testcase name='t' classname='$file' file='$file'>$failure</testcase>"; done
        echo "</testsuite>"
        test $LANE_ATTEMPT = 2
        """,
    )
    project.run("all")
    assert [each["median"] for each in project.lanes()["s-0"]["measurements"]] == [505]


def test_a_rerun_warms_up_as_the_run_did(project):
    project.registry("[lanes.a]\nrun = 'test -z $BAD; echo t $LANE_ATTEMPT >> \"$LANE_MEASUREMENTS\"'")
    project.run("all", "--warmup", 2, env={"BAD": "1"}, code=1)
    assert project.lanes()["a"]["rerunCommand"].endswith("--warmup 2")
    project.run("rerun")
    assert {each["name"]: each["median"] for each in project.lanes()["a"]["measurements"]}["t"] == 3
