"""What becomes of `cleanup` and of artifacts when the scheduler is killed."""

import psutil

from dockerlanes.store.layout import remove_tree
from support.project import until

SECRET = "correct-horse-battery"


def kill(project, run, *, with_watchdog=False):
    if with_watchdog:
        for process in psutil.process_iter(["cmdline"]):
            if {"dockerlanes-watchdog", str(project.root)} <= set(process.info["cmdline"] or ()):
                process.kill()
    run.kill()
    run.wait()


def stored_bytes(project):
    return b"".join(file.read_bytes() for file in project.store.rglob("*") if file.is_file())


def test_the_watchdog_runs_each_cleanup_once_and_keeps_the_artifacts_masked(project):
    project.write("out/old.txt", "from before")
    project.registry("""
        [lanes.running]
        secrets = ["API_KEY"]
        env = { REGION = "north" }
        artifacts = ["out/*"]
        prepare = 'echo SERVER=7 >> "$LANE_ENV"'
        run = 'echo "key $API_KEY" > "$LANE_ARTIFACTS/trace"; echo new > out/new.txt; echo waiting; sleep 600'
        cleanup = 'echo "$SERVER $REGION $API_KEY" | tee -a released "$LANE_ARTIFACTS/receipt"'
        [lanes.preparing]
        prepare = '''
        echo PASS=made-up-in-prepare | tee -a "$LANE_ENV" > "$LANE_ARTIFACTS/early"
        echo waiting; sleep 600'''
        run = "true"
        cleanup = 'echo "$PASS" > handed-on; exit 4'
        [lanes.ended]
        run = "true"
        cleanup = "echo once >> cleanups"
    """)
    run = project.start("all", "-j", 3, env={"API_KEY": SECRET})
    for lane in ("running", "preparing"):
        project.await_log(lane, "waiting")
    until(
        lambda: (
            len(list(project.store.glob(".live/*/*.attempt"))) == 2 and (project.root / "cleanups").exists()
        )
    )
    assert not [file for file in project.store.glob(".live/*/*.*") if SECRET in file.read_text()]
    kill(project, run)
    until(lambda: (project.folder() / "summary.json").exists() and project.summary()["leftovers"])
    assert "exit 4" in project.run("clean", env={"DOCKER_HOST": "unix:///absent"}, code=3).err
    assert not any((project.store / ".live").iterdir())

    assert (project.root / "released").read_text() == f"7 north {SECRET}\n"
    assert (project.root / "handed-on").read_text() == "made-up-in-prepare\n"
    assert (project.root / "cleanups").read_text() == "once\n"
    kept = project.artifacts("running")
    assert {str(each.relative_to(kept)): each.read_text() for each in kept.rglob("*") if each.is_file()} == {
        "trace": "key ***\n",
        "receipt": "7 north ***\n",
        "out/new.txt": "new\n",
    }
    assert (project.artifacts("preparing") / "early").read_text() == "PASS=***\n"
    assert "7 north ***" in project.log("running")
    assert SECRET.encode() not in stored_bytes(project)
    assert project.summary()["leftovers"] == [
        "what the cleanup of lane preparing removes: it failed with exit 4"
    ]


WAITING = """
    [lanes.a]
    secrets = ["API_KEY"]
    run = 'echo "$API_KEY" > "$LANE_ARTIFACTS/trace"; echo waiting; sleep 600'
    cleanup = 'echo "$LANE_NAME" >> released'
"""


def test_clean_runs_the_cleanup_where_the_watchdog_died_too(project):
    project.registry(WAITING)
    run = project.start("all", env={"API_KEY": SECRET})
    project.await_log("a", "waiting")
    kill(project, run, with_watchdog=True)
    project.run("clean", env={"DOCKER_HOST": "unix:///absent"})
    assert (project.root / "released").read_text() == "a\n"
    assert (project.artifacts("a") / "trace").read_text() == "***\n"


def test_a_cleanup_that_cannot_run_is_a_leftover_and_nothing_unmasked_is_kept(project):
    project.registry(WAITING)
    run = project.start("all", env={"API_KEY": SECRET})
    project.await_log("a", "waiting")
    kill(project, run, with_watchdog=True)
    # As after a reboot.
    remove_tree(next(project.store.glob(".live/*/private")).resolve())
    said = project.run("clean", env={"DOCKER_HOST": "unix:///absent"}, code=3).err
    assert "cleanup of lane a" in said
    assert "could not run" in project.summary()["leftovers"][0]
    assert SECRET.encode() not in stored_bytes(project)
