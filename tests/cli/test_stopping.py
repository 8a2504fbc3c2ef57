import json
import signal
import subprocess
import sys

import pytest

from support.lifetimes import await_event, await_files, claims, kill_with_watchdog, processes
from support.project import COMMAND, until

DAEMONS = """
    setsid sleep 600 &
    env -i setsid sh -c 'trap "" TERM; touch stubborn; exec sleep 600' &
    (setsid nohup sleep 600 >/dev/null 2>&1 &)
    until [ -e stubborn ]; do sleep 0.02; done
"""


def test_a_signal_stops_lanes_wherever_they_are_and_keeps_an_earlier_failure(project):
    project.registry("""
        [lanes.failed]
        run = "exit 7"
        [lanes.preparing]
        prepare = "touch preparing; sleep 600"
        run = "touch started"
        cleanup = "touch cleaned"
        [lanes.running]
        run = "trap 'exit 0' TERM; touch running; sleep 600 & wait"
        [lanes.resting]
        run = "exit 1"
        retries = 1
        retry-delay = "10m"
        [lanes.cleaning]
        run = "true"
        cleanup = "touch cleaning; until [ -e cleaned ]; do sleep 0.02; done; touch finished"
        [lanes.waiting]
        stage = "final"
        run = "touch started"
    """)
    run = project.start("all", "--no-fail-fast")
    await_files(project, "preparing", "running", "cleaning")
    await_event(project, "attempt-ended", lane="failed")
    await_event(project, "attempt-ended", lane="resting")
    run.send_signal(signal.SIGHUP)
    project.finish(run, 129)
    assert project.outcomes() == {
        **dict.fromkeys(["failed", "resting"], "failed"),
        **dict.fromkeys(["preparing", "running"], "cancelled"),
        "cleaning": "passed",
        "waiting": "not-run",
    }
    failures = json.loads((project.folder() / "failures.json").read_text())
    assert failures["status"] == "interrupted"
    assert {lane["name"]: lane["status"] for lane in failures["lanes"]}["failed"] == 7
    assert (project.root / "finished").exists()
    assert not (project.root / "started").exists()
    assert processes(project) == claims(project) == []


def test_a_signal_ends_a_build_and_a_stagger(project):
    project.registry("""
        [packages.app]
        build = "touch building; sleep 600"
        [lanes.first]
        run = "true"
        [lanes.second]
        run = "true"
        [lanes.user]
        needs = ["app"]
        run = "true"
    """)
    run = project.start("all", "--stagger", "10m", "--order", "declared")
    await_files(project, "building")
    await_event(project, "attempt-ended")
    run.terminate()
    project.finish(run, 143)
    assert project.outcomes() == {"first": "passed", "second": "not-run", "user": "not-run"}
    assert project.summary()["phases"][-1]["status"] == "cancelled"
    assert processes(project) == claims(project) == []


def test_a_second_signal_skips_the_grace_and_a_third_stops_the_cleanup(project):
    project.registry("""
        [lanes.deaf]
        run = "trap '' TERM; touch running; sleep 600"
        cleanup = "touch cleaning; sleep 600"
    """)
    run = project.start("all", "--stop-grace", "10m", "--cleanup-timeout", "10m")
    await_files(project, "running")
    run.send_signal(signal.SIGINT)
    project.await_log("deaf", "stopping")
    run.terminate()
    await_files(project, "cleaning")
    run.terminate()
    project.finish(run, 130)
    assert project.outcomes() == {"deaf": "cancelled"}
    assert processes(project) == claims(project) == []


def test_the_deadline_stops_the_run_with_exit_1(project):
    project.registry("""
        [lanes.slow]
        run = "trap 'exit 0' TERM; sleep 600 & wait"
        [lanes.late]
        stage = "final"
        run = "true"
    """)
    project.run("all", "--deadline", "500ms", code=1)
    assert project.summary()["reason"] == "the deadline of 500ms passed"
    assert set(project.outcomes().values()) <= {"cancelled", "not-run"}
    assert processes(project) == []


@pytest.mark.parametrize("redirection", ["2>&1 | true", "<&- >&- 2>&-"])
def test_closed_output_loses_nothing(project, redirection):
    project.registry('[lanes.talk]\nrun = "seq 100000; exit 4"')
    script = f'set -o pipefail; "$@" all --verbose {redirection}'
    done = subprocess.run(["bash", "-c", script, "bash", *COMMAND], cwd=project.root, env=project.env)
    assert (done.returncode, project.lanes()["talk"]["status"]) == (1, 4)
    assert project.log("talk").split("\n")[:100000] == list(map(str, range(1, 100001)))


def test_daemons_end_with_their_lane_and_do_not_delay_it(project):
    project.registry(f"""
        [lanes.daemons]
        run = '''{DAEMONS}'''
        [lanes.after]
        stage = "final"
        run = "touch after; until [ -e go ]; do sleep 0.02; done"
    """)
    run = project.start("all", "--stop-grace", "100ms")
    await_files(project, "after")
    assert "sleep 600" not in processes(project)
    project.write("go")
    project.finish(run)


@pytest.fixture
def doomed(project):
    """A run with one lane passed, one running among its daemons and one to come."""
    project.registry(f"""
        [lanes.done]
        run = "true"
        [lanes.daemons]
        run = '''{DAEMONS} touch running; sleep 600'''
        [lanes.late]
        stage = "final"
        run = "true"
    """)
    project.env["TMPDIR"] = str(project.write("tmp/.keep").parent)
    run = project.start("all", "--run-id", "doomed", "--stop-grace", "1s")
    await_files(project, "running")
    await_event(project, "attempt-ended", lane="done")
    return run


def assert_recovered(project):
    assert processes(project) == list(project.root.glob("tmp/dockerlanes-*")) == []
    assert project.summary("doomed")["status"] == "interrupted"
    assert project.outcomes("doomed") == {"done": "passed", "daemons": "cancelled", "late": "not-run"}


def test_after_sigkill_the_watchdog_clears_up_and_rerun_takes_the_run_at_once(project, doomed):
    doomed.kill()
    doomed.communicate()
    commands = project.run("rerun", "--print").out.splitlines()
    assert sorted(command.split()[2] for command in commands) == ["daemons", "late"]
    until(lambda: not claims(project))
    assert_recovered(project)


@pytest.mark.parametrize("command", [["run", "done"], ["clean"]], ids=" ".join)
def test_without_the_watchdog_the_next_command_clears_up_and_reads_a_cut_journal(project, doomed, command):
    kill_with_watchdog(project, doomed)
    with (project.folder("doomed") / "events.jsonl").open("a") as journal:
        journal.write('{"event": "attempt-en')
    assert "sleep 600" in processes(project)
    no_engine = {"DOCKER_HOST": f"unix://{project.root.parent}/none.sock"}
    assert "is cut or damaged" in project.run(*command, env=no_engine).err
    assert_recovered(project)
    assert claims(project) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_is_left_though_the_store_was_wiped_under_the_run(project, doomed, number):
    sockets = next(project.store.glob(".live/*/sockets-*")).resolve(strict=True)
    project.store.rename(project.root / "elsewhere")
    doomed.send_signal(number)
    until(lambda: not sockets.exists())
    until(lambda: not processes(project) and not list(project.root.glob("tmp/dockerlanes-*")))


@pytest.mark.parametrize(
    "target",
    [
        "execution.lifecycle:Lifecycle._outcome",
        "dispatch.dispatcher:Dispatcher.finish",
        "terminal.plain:PlainDisplay.tick",
        "secrets.masking.log:MaskedLog.write",
    ],
)
def test_a_fault_of_our_own_stops_the_run_in_order(project, target):
    project.registry("""
        [lanes.long]
        run = "trap 'exit 0' TERM; setsid sleep 600 & touch running; wait"
        [lanes.short]
        run = "until [ -e running ]; do sleep 0.02; done; echo done"
    """)
    script = f"""if True:
        import os, pkgutil
        from dockerlanes.cli.main import main
        holder, _, name = "dockerlanes.{target}".rpartition(".")
        holder = pkgutil.resolve_name(holder)
        def broken(*arguments):
            if os.path.exists("running"):
                raise ZeroDivisionError("made up")
        setattr(holder, name, broken)
        main()
    """
    done = subprocess.run(
        [sys.executable, "-c", script, "all", "--status-interval", "50ms", "--allow-failures"],
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "Traceback" in done.stderr) == (3, False), done.stderr
    assert "internal error (ZeroDivisionError: made up)" in done.stderr
    assert "in broken" in (project.folder() / "_crash.log").read_text()
    assert (project.summary()["status"], project.outcomes()["long"]) == ("failed", "cancelled")
    assert processes(project) == claims(project) == []


def test_under_nohup_a_hang_up_is_ignored(project):
    project.registry('[lanes.wait]\nrun = "touch running; until [ -e go ]; do sleep 0.02; done"')
    run = project.start("all", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    await_files(project, "running")
    run.send_signal(signal.SIGHUP)
    project.write("go")
    project.finish(run)
    assert project.outcomes() == {"wait": "passed"}
