"""Signals, SIGKILL, other people's runs and floods, with real containers."""

import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from dockerlanes.store.run_lock import machine
from support.disks import small_store
from support.lifetimes import await_files, claims, kill_with_watchdog, peak_megabytes, processes
from support.project import docker, until

# The preflight of any other test would remove what the dead run left.
needs_own_dead_run = pytest.mark.alone


@pytest.fixture
def mark():
    return f"mark-{secrets.token_hex(4)}"


def containers_with(mark):
    return [line for line in docker("ps", "-a", "--no-trunc").splitlines() if mark in line]


@pytest.fixture
def busy(project, busybox, mark):
    """A run in the midst of a build, a readiness check, a container lane and a script. With the script's volume."""
    project.write("image/Dockerfile", f"FROM {busybox}\nRUN echo building-$((6 * 7)); sleep 600 # {mark}")
    project.registry(f"""
        [images.slow]
        context = "image"
        [lanes.built]
        image = "slow"
        run = "true"
        [lanes.unready]
        image = "{busybox}"
        run = "true"
        services.db = {{ image = "{busybox}", command = "sleep 600", ready = {{ log = "never", timeout = "10m" }} }}
        [lanes.container]
        image = "{busybox}"
        run = "trap 'exit 0' TERM; echo running; sleep 600 & wait"
        [lanes.script]
        run = '''
        docker run -d --name {mark} --network none -v /data {busybox} sleep 600
        docker inspect -f '{{{{(index .Mounts 0).Name}}}}' {mark} > volume
        setsid sleep 600 &
        touch script; wait
        '''
        [lanes.quick]
        manual = true
        image = "{busybox}"
        run = "true"
    """)
    run = project.start("all", "--run-id", "busy")
    await_files(project, "script", ".artifacts/docker-tests/busy/lanes/unready/attempt-1/db.log")
    project.await_log("container", "running")
    project.await_log("_image-slow", "building-42")
    return run


def assert_all_gone(project, mark):
    assert project.in_docker() == processes(project) == claims(project) == project.image_tags() == []
    assert (project.root / "volume").read_text().strip() not in docker("volume", "ls", "-q")
    assert project.summary("busy")["status"] == "interrupted"
    cancelled = dict.fromkeys(["unready", "container", "script"], "cancelled")
    assert project.outcomes("busy") == {"built": "not-run", **cancelled}
    # The engine itself removes the container of a build that has lost its client.
    until(lambda: not containers_with(mark))


def test_a_signal_removes_everything(project, busy, mark):
    busy.terminate()
    project.finish(busy, 143)
    assert_all_gone(project, mark)


def test_after_sigkill_the_watchdog_removes_everything(project, busy, mark):
    busy.kill()
    until(lambda: not claims(project))
    assert_all_gone(project, mark)


@needs_own_dead_run
def test_without_the_watchdog_the_next_run_removes_everything(project, busy, mark):
    kill_with_watchdog(project, busy)
    project.run("run", "quick")
    assert_all_gone(project, mark)


@needs_own_dead_run
def test_live_runs_keep_theirs_while_a_dead_run_of_another_checkout_is_cleared(make_project, busybox):
    live, dead, other = projects = [make_project(name) for name in ("live", "dead", "other")]
    for project in projects:
        project.write("flags/.keep")
        project.registry(f"""
            [lanes.wait]
            image = "{busybox}"
            mounts = ["./flags:/flags"]
            run = "touch /flags/running; until [ -e /flags/go ]; do sleep 0.1; done"
            [lanes.quick]
            image = "{busybox}"
            run = "true"
        """)
    # CI jobs may share a run id.
    survivor, victim = (project.start("run", "wait", "--run-id", "same") for project in (live, dead))
    for project in (live, dead):
        await_files(project, "flags/running")
    kill_with_watchdog(dead, victim)
    other.run("run", "quick", "--run-id", "same")
    assert dead.in_docker() == []
    live.run("run", "quick")
    live.run("clean", "--all")
    live.write("flags/go")
    live.finish(survivor)
    assert live.outcomes("same") == {"wait": "passed"}


@needs_own_dead_run
def test_only_what_is_proven_to_be_of_a_dead_run_of_this_machine_is_removed(project, busybox, mark):
    project.registry(f'[lanes.quick]\nimage = "{busybox}"\nrun = "true"')
    free_lock = project.write("lock")
    labels = {
        "dead": [f"owner={machine()}:checkout:1", f"lock={free_lock}"],
        "other-machine": ["owner=elsewhere:checkout:1", f"lock={free_lock}"],
        "no-proof": [f"owner={machine()}:checkout:2", f"lock={free_lock}.missing", "process=other-boot:1"],
        "only-a-run-id": ["run=same"],
    }
    try:
        for name, pairs in labels.items():
            docker(
                "create", f"--name={mark}-{name}", *(f"--label=dockerlanes.{pair}" for pair in pairs), busybox
            )
        project.run("all", "--run-id", "same")
        project.run("clean", "--all")
        left = {line.split()[-1].removeprefix(f"{mark}-") for line in containers_with(mark)}
        assert left == labels.keys() - {"dead"}
    finally:
        docker("rm", "-f", *(f"{mark}-{name}" for name in labels))


@pytest.mark.parametrize("fate", ["worktree removed", "clone moved"])
def test_clean_removes_the_images_and_caches_of_a_checkout_that_is_gone(make_project, busybox, mark, fate):
    clone, other = make_project("clone"), make_project("other")
    clone.write("image/Dockerfile", f"FROM {busybox}\nLABEL version={mark}")
    clone.registry(f"""
        images.own.context = "image"
        lanes.a = {{ image = "own", cache = "{mark}", mounts = "{mark}-data:/data", run = "true" }}
    """)
    clone.commit()
    gone, left = (other, clone) if fate == "worktree removed" else (clone, other)
    if gone is other:
        clone.git("worktree", "add", "-q", "--detach", str(other.root))
    gone.run("all")
    try:
        if gone is other:
            assert "image" not in left.run("clean").out
            clone.git("worktree", "remove", "--force", str(other.root))
        else:
            clone.root.replace(other.root)
        assert "would remove image" in left.run("clean", "--dry-run").out
        assert gone.image_tags()
        left.run("clean")
        assert not gone.image_tags()
        assert docker("volume", "ls", "-q", "--filter", f"name={mark}").split() == [f"{mark}-data"]
    finally:
        docker("volume", "rm", f"{mark}-data")


def test_clean_removes_what_was_kept_here_and_on_request_images_and_caches(make_project, busybox, mark):
    project, other = make_project("project"), make_project("other")
    other.registry('[lanes.none]\nrun = "true"')
    project.registry(f"""
        [images.own]
        context = "image"
        [lanes.bad]
        image = "own"
        cache = "downloads"
        run = "exit 1"
        services.db = {{ image = "{busybox}", command = "sleep 600" }}
    """)
    for version, flags in (("old", []), ("new", ["--keep"])):
        project.write("image/Dockerfile", f"FROM {busybox}\nLABEL version={mark}-{version}")
        project.run("all", *flags, code=1)
    kept, current = project.in_docker(), project.summary()["images"]["own"][7:23]
    assert sorted(kind for kind, _ in kept) == ["container", "container", "network"]
    other.run("clean", "--all")
    listed = project.run("clean", "--builds", "--dry-run").out
    assert all(f"would remove {kind} {name}\n" in listed for kind, name in kept)
    assert (len(project.in_docker()), len(project.image_tags())) == (3, 2)
    assert listed.count("would remove image ") == 1
    project.run("clean", "--builds")
    assert (project.in_docker(), [tag[-16:] for tag in project.image_tags()]) == ([], [current])
    user = docker("create", *project.image_tags())
    try:
        result = project.run("clean", "--all", code=3)
    finally:
        docker("rm", user)
    assert "a container uses it" in result.err
    assert "-cache-downloads" in result.out
    project.run("clean", "--all")
    assert project.image_tags() == []


def test_two_gigabytes_of_output_pass_in_bounded_memory(project, busybox):
    project.registry(f"""
        [lanes.flood]
        image = "{busybox}"
        run = "echo first; dd if=/dev/zero bs=1M count=2048 2>/dev/null; echo last"
    """)
    run = project.start("all", stderr=subprocess.DEVNULL, fresh=True)
    assert peak_megabytes(project, run) < 200
    log = project.folder() / "flood.log"
    kept, cap = log.read_bytes(), 100 * 1024**2
    log.unlink()
    notice = b"\n[dockerlanes] %d bytes of output left out\n" % (2**31 + len("first\nlast\n") - cap)
    assert (kept[:6], kept[-5:], notice in kept, len(kept)) == (
        b"first\n",
        b"last\n",
        True,
        cap + len(notice),
    )


def test_a_full_disk_leaves_the_engine_clean(project, busybox):
    project.registry(f"""
        [lanes.flood]
        image = "{busybox}"
        run = "head -c 3000000 /dev/zero; sleep 600"
        services.db = {{ image = "{busybox}", command = "sleep 600" }}
    """)
    with small_store(project):
        assert "No space left on device" in project.run("all", code=3).err
        assert project.in_docker() == []


def test_a_short_round_of_chaos():
    script = Path(__file__).parents[2] / "scripts/chaos.py"
    command = [sys.executable, script, "--rounds=9", "--seed=7", "--patience=90"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "9 of 9 rounds held" in done.stdout, done.stdout + done.stderr


def test_cleanup_runs_after_a_sigkill_while_the_lane_was_still_starting(project, busybox):
    project.registry(f"""
        [lanes.a]
        image = "{busybox}"
        run = "true"
        cleanup = "touch cleaned"
        services.slow = {{ image = "{busybox}", command = "sleep 600", ready.log = "never" }}
    """)
    process = project.start("all")
    until(lambda: any(kind == "container" for kind, _ in project.in_docker()))
    process.kill()
    process.communicate()
    until(lambda: not list(project.store.glob(".live/*")))
    assert (project.root / "cleaned").exists()
