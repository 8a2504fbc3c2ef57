import signal

from support import images
from support.project import docker


def test_outcomes_of_container_lanes(project, busybox):
    project.registry(f"""
        [settings]
        fail-fast = false
        stop-grace = "1s"
        [templates.box]
        image = "{busybox}"
        [lanes]
        passes = {{ extends = "box", run = "echo out; echo err >&2" }}
        fails = {{ extends = "box", run = "exit 7" }}
        pipeline = {{ extends = "box", run = "false | cat" }}
        early = {{ extends = "box", run = "false; true" }}
        missing = {{ extends = "box", run = "no-such-command" }}
        missing-program = {{ extends = "box", run = ["no-such-command"] }}
        stubborn = {{ extends = "box", run = "trap '' TERM; sleep 300", timeout = "1s" }}
        polite = {{ extends = "box", run = "trap 'exit 0' TERM; sleep 300 & wait", timeout = "1s" }}
        silent = {{ extends = "box", run = "echo once; sleep 300", idle-timeout = "1s" }}
        flaky = {{ extends = "box", run = "test $LANE_ATTEMPT = 2", retries = 2, retry-delay = "10ms" }}
    """)
    project.run("all", code=1)
    lanes = project.lanes()
    assert {
        name: (lane["outcome"], lane["status"]) for name, lane in lanes.items() if name != "missing-program"
    } == {
        "passes": ("passed", 0),
        "fails": ("failed", 7),
        "pipeline": ("failed", 1),
        "early": ("failed", 1),
        "missing": ("failed", 127),
        "stubborn": ("timed-out", 128),
        "polite": ("timed-out", 128),
        "silent": ("timed-out", 128),
        "flaky": ("flaky", 0),
    }
    assert lanes["missing-program"]["status"] == 127
    assert (lanes["silent"]["noOutputTimedOut"], lanes["stubborn"]["noOutputTimedOut"]) == (True, False)
    assert len(lanes["flaky"]["attempts"]) == 2
    assert project.log("passes") == "out\nerr\n"
    assert lanes["passes"]["image"].startswith("sha256:")


def test_a_pipeline_fails_where_sh_has_no_pipefail(project):
    project.registry(f'[lanes.a]\nimage = "{images.debian()}"\nrun = "false | cat"')
    project.run("all", code=1)
    assert project.outcomes() == {"a": "failed"}


def test_a_stopped_script_gets_its_grace(project, busybox):
    project.write("slow.sh", "trap 'sleep 0.5; echo tidied; exit' TERM; echo up; sleep 300 & wait")
    project.registry(f'[lanes.a]\nimage = "{busybox}"\ncopy = "slow.sh"\nrun = "sh slow.sh; echo next"')
    process = project.start("all")
    project.await_log("a", "up")
    process.terminate()
    project.finish(process, 143)
    assert "tidied" in project.log("a")
    assert "next" not in project.log("a")


def test_a_container_sees_only_what_it_declares(project, busybox):
    project.registry(f"""
        [lanes.a]
        image = "{busybox}"
        run = "env"
        optional-env = ["PASSED_ON", "ABSENT"]
        env = {{ WHO = "${{LANE_NAME}} in $HOME" }}
    """)
    project.run("all", env={"PASSED_ON": "yes", "PRIVATE": "no"})
    seen = dict(line.split("=", 1) for line in project.log("a").splitlines())
    assert (seen["PASSED_ON"], seen["WHO"], seen["CI"], seen["LANE_SLOT"]) == (
        "yes",
        "a in $HOME",
        "true",
        "0",
    )
    assert not seen.keys() & {"PRIVATE", "ABSENT"}


def test_fail_fast_then_rerun(project, busybox):
    registry = f"""
        [settings]
        order = "declared"
        [lanes]
        first = {{ image = "{busybox}", run = "true" }}
        broken = {{ image = "{busybox}", run = "COMMAND" }}
        last = {{ image = "{busybox}", run = "true" }}
    """
    project.registry(registry.replace("COMMAND", "false"))
    project.run("all", "-j", 1, code=1)
    assert project.outcomes() == {"first": "passed", "broken": "failed", "last": "not-run"}
    project.registry(registry.replace("COMMAND", "true"))
    project.run("rerun")
    assert project.outcomes() == {"broken": "passed", "last": "passed"}
    assert project.summary()["limits"]["parallelism"] == 1


def test_ctrl_c_stops_lanes_and_writes_results(project, busybox):
    project.registry(f"""
        [lanes.long]
        image = "{busybox}"
        run = "echo up; sleep 300"
        [lanes.later]
        image = "{busybox}"
        run = "true"
        stage = "final"
    """)
    process = project.start("all")
    project.await_log("long", "up")
    process.send_signal(signal.SIGINT)
    project.finish(process, 130)
    assert project.outcomes() == {"long": "cancelled", "later": "not-run"}
    assert project.summary()["status"] == "interrupted"


def test_a_lane_that_something_else_stops_does_not_pass(project, busybox):
    project.registry(f"""
        [lanes.polite]
        image = "{busybox}"
        run = "trap 'exit 0' TERM; echo running; sleep 600 & wait"
    """)
    run = project.start("all")
    project.await_log("polite", "running")
    docker("stop", *(name for _, name in project.in_docker()))
    project.finish(run, 1)
    assert project.lanes()["polite"]["status"] == 137
