"""`--on`, against a real sshd on loopback."""

import json
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

import dockerlanes
from dockerlanes.cli.common.flags import Flags
from dockerlanes.cli.common.project import open_project
from dockerlanes.cli.common.selection import plan_for, select
from dockerlanes.remote.sending import variables_for
from dockerlanes.secrets.access import Access
from dockerlanes.store.journal import JOURNAL
from dockerlanes.store.run_lock import checkout
from support.engines import program, sshd
from support.project import Project, until
from support.terminal import needs_tmux, terminal

pytestmark = pytest.mark.ssh

KEY, OTHER, LOGIN = "key-5f0c9a1d77e3", "other-91be44c0d2aa", "login-0d6a3c58f1b9"


class Host:
    """The other machine: a home of its own, in which dockerlanes is installed as pipx would."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "a home é"
        self.workspaces = self.home / ".cache/dockerlanes-remote"
        self.program = self.home / ".local/bin/dockerlanes"
        self.program.parent.mkdir(parents=True)
        self.install(f'exec {shlex.quote(sys.executable)} -m dockerlanes "$@"')
        (folder / "tmp").mkdir()
        passed = ("DOCKER_HOST", "DOCKER_CONFIG")
        self.variables = {name: os.environ[name] for name in passed if name in os.environ} | {
            "HOME": self.home,
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "TMPDIR": folder / "tmp",
            "PYTHONPATH": Path(dockerlanes.__file__).parents[1],
            "DOCKERLANES_LEDGER_DIR": folder / "ledger",
            "WHERE": "there",
        }

    def install(self, script):
        self.program.write_text(f"#!/bin/sh\n{script}\n")
        self.program.chmod(0o755)

    def holds(self, text):
        files = (each for top in (self.home, self.folder / "tmp") for each in top.rglob("*"))
        return [each for each in files if each.is_file() and text.encode() in each.read_bytes()]


@pytest.fixture
def host(project, tmp_path):
    program("rsync")
    (tmp_path / "host").mkdir()
    host = Host(tmp_path / "host")
    with sshd(host.folder, host.variables) as (host.address, variables):
        project.env |= variables | {"HOME": str(tmp_path / "home"), "MARKS": str(tmp_path)}
        host.on = ("--on", host.address)
        yield host


def waiting_lane(project, more=""):
    project.registry(f"""
        [lanes.waits]
        required-env = ["MARKS"]
        run = 'echo $$ >"$MARKS/pid.new"; mv "$MARKS/pid.new" "$MARKS/pid"; echo begun; sleep 200'
        cleanup = 'touch "$MARKS/cleaned"'
        {more}
    """)


def await_lane(tmp_path):
    until((tmp_path / "pid").exists)
    return psutil.Process(int((tmp_path / "pid").read_text()))


def await_end(process):
    until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


def ssh_of(process):
    return next(each for each in psutil.Process(process.pid).children() if each.name() == "ssh")


def test_a_run_there_is_a_run_of_this_checkout(project, host):
    project.registry("""
        [lanes.good]
        run = 'test "$WHERE" = there; git rev-parse HEAD; ls -A . dist; echo made >"$LANE_ARTIFACTS/made"'
        paths = ["dist"]
        [lanes.bad]
        run = 'echo "the state is $(cat state)"; test "$(cat state)" = new'
        paths = ["state"]
    """)
    for path, text in {".gitignore": "dist\n*.local\n", "state": "old", "gone": ""}.items():
        project.write(path, text)
    project.commit()
    for path in ("dist/named", "private.local", "un tracked"):
        project.write(path)

    failed = project.run("all", "--no-fail-fast", *host.on, code=1)
    assert project.outcomes() == {"good": "passed", "bad": "failed"}
    assert "the state is old" in failed.err and f"Results: {project.folder()}" in failed.err
    assert f"dockerlanes run bad --on {host.address}" in failed.err
    commit, seen = project.git("rev-parse", "HEAD"), project.log("good").splitlines()
    assert {commit, "named", "un tracked", "gone"} <= set(seen) and "private.local" not in seen
    assert project.summary()["source"] == {"commit": commit}
    assert (project.artifacts("good") / "made").read_text() == "made\n"
    assert json.loads((project.store / "lane-timings.json").read_text())["lanes"].keys() == {"good", "bad"}
    assert "the state is old" in project.run("logs", "bad").out
    assert str(host.home) not in (project.folder() / "summary.json").read_text()
    [tree] = host.workspaces.glob("*/tree")
    assert not (tree / "dist/named").exists() and not (tree.parent / "run").exists()

    # An edit that keeps the size and the time.
    before = (project.root / "state").stat()
    os.utime(project.write("state", "new"), ns=(before.st_atime_ns, before.st_mtime_ns))
    (project.root / "gone").unlink()
    assert project.run("rerun", "--print").out == f"dockerlanes run bad --on {host.address}\n"
    download = shutil.copytree(project.folder(), project.root.parent / "download")
    assert project.run("rerun", download, "--print").out == "dockerlanes run bad\n"
    project.run("rerun")
    assert project.outcomes() == {"bad": "passed"}
    assert not (tree / "gone").exists()
    assert "Nothing to rerun" in project.run("rerun").err


def test_a_failure_there_cancels_the_passes_here(project, host):
    project.registry("""
        [lanes.check]
        run = 'test "$WHERE" != there'
        reuse = true
        paths = ["tests"]
        files = ["tests/*"]
        split = 2
    """)
    for path in ("tests/a", "tests/b"):
        project.write(path)
    project.commit()

    def reused():
        project.run("all", "--reuse")
        return [name for name, lane in project.lanes().items() if "reused" in lane]

    assert not reused() and reused()
    project.run("all", *host.on, code=1)
    assert not reused() and reused()


def test_the_selection_is_made_here(project, host, tmp_path):
    project.registry("""
        [packages.app]
        build = "false"
        [lanes.parts]
        files = ["tests/*"]
        split = 2
        paths = ["tests"]
        needs = ["app"]
        run = 'echo "$LANE_FILES"; cat "$LANE_PACKAGE_APP"/*'
        [lanes.same]
        paths = ["same"]
        run = "false"
    """)
    for path in ("tests/a", "tests/b", "same"):
        project.write(path)
    project.commit()
    project.write("tests/a", "edited")
    project.write("tests/b", "edited")
    project.commit()
    (tmp_path / "app's.tgz").write_text("the package")
    shown = project.run("all", "--changed", "HEAD~", "-v", "--package", f"app={tmp_path}/app's.tgz", *host.on)
    assert project.outcomes() == {"parts-0": "passed", "parts-1": "passed"}
    assert "the package" in shown.err
    assert sorted(lane["files"] for lane in project.lanes().values()) == [["tests/a"], ["tests/b"]]


def test_a_project_inside_a_worktree_with_a_submodule_and_an_automatic_split(project, make_project, host):
    library, main = make_project("library"), make_project("main")
    library.write("word", "from the submodule")
    library.commit()
    main.write(
        "app/scenarios/lanes.toml",
        """
        [lanes.parts]
        files = ["tests/*"]
        split = "auto"
        run = 'cat ../library/word link; echo "$@"'
    """,
    )
    for name in "abc":
        main.write(f"app/tests/{name}")
    (main.root / "app/link").symlink_to("tests/a")
    main.commit()
    local = ("-c", "protocol.file.allow=always", "submodule")
    main.git(*local, "add", str(library.root), "library")
    main.commit()
    main.git("worktree", "add", "--detach", str(project.root))
    project.git(*local, "update", "--init")
    app, project.store = project.root / "app", project.root / "app/.artifacts/docker-tests"

    project.run("run", "parts", *host.on, "--", f"--key={OTHER}", cwd=app, env={"SOME_API_KEY": OTHER})
    assert sorted(path[-1] for lane in project.lanes().values() for path in lane["files"]) == ["a", "b", "c"]
    assert "from the submodule" in project.log("parts-0") and project.summary()["projectFolder"] == "app"
    stored = [each.read_text() for each in project.folder().rglob("*") if each.is_file()]
    assert not [text for text in stored if OTHER in text]

    project.write("app/plan.json", project.run("plan", "--shards", "2", "--json", cwd=app).out)
    for shard in "12":
        on = host.on if shard == "1" else ()
        project.run("all", "--plan", "plan.json", "--shard", f"{shard}/2", "--run-id", shard, *on, cwd=app)
    project.run("merge", project.folder("1"), project.folder("2"), "--plan", "plan.json", cwd=app)


def with_credentials(project, tmp_path, run):
    project.registry(f"""
        [providers.one]
        credentials = ["ONE_KEY"]
        files = ["~/.one"]
        [providers.two]
        credentials = ["TWO_KEY"]
        files = ["~/.two"]
        [lanes.first]
        providers = ["one"]
        required-env = ["MARKS"]
        run = '''{run}'''
        [lanes.second]
        providers = ["two"]
        run = "true"
    """)
    project.write("keys.env", f"ONE_KEY={KEY}\nTWO_KEY={OTHER}\n")
    home = Project(tmp_path / "home")
    home.write(".one/login", LOGIN)
    home.write(".two", OTHER)
    return ("run", "first", "--env-file", "keys.env")


def server_of(lane):
    return next(each for each in lane.parents() if "--serve-remote-run" in each.cmdline())


def providers_home(host):
    """The folder that holds the providers' files, which the process that removes it has as its argument."""
    guards = (each.info for each in psutil.process_iter(["cmdline", "cwd"]))
    own = next(
        each
        for each in guards
        if "dockerlanes-guard" in (each["cmdline"] or ()) and Path(each["cwd"]).parent == host.workspaces
    )
    return Path(own["cmdline"][-1], "home")


def test_only_the_selected_lanes_credentials_go_there_and_none_stays(project, host, tmp_path):
    run = """echo "$ONE_KEY"; echo "$ONE_KEY $(cat ~/.one/login)" >"$MARKS/got"; echo $$ >"$MARKS/p"
        mv "$MARKS/p" "$MARKS/pid"; until test -e "$MARKS/go"; do sleep 0.1; done"""
    process = project.start(*with_credentials(project, tmp_path, run), *host.on)
    lane = await_lane(tmp_path)
    assert (tmp_path / "got").read_text() == f"{KEY} {LOGIN}\n"
    ours = [ssh_of(process), lane, server_of(lane)]
    assert not [each for each in ours for secret in (KEY, LOGIN) if secret in " ".join(each.cmdline())]
    home = providers_home(host)
    assert not host.holds(OTHER) and [each.name for each in home.iterdir()] == [".one"]
    (tmp_path / "go").touch()
    result = project.finish(process)
    assert KEY not in result.err + project.log("first")
    until(lambda: not home.exists())
    assert not host.holds(KEY) + host.holds(LOGIN)


def test_a_run_that_is_killed_there_is_no_pass_and_leaves_no_credential(project, host, tmp_path):
    run = 'echo $$ >"$MARKS/p"; mv "$MARKS/p" "$MARKS/pid"; sleep 200'
    process = project.start(*with_credentials(project, tmp_path, run), *host.on, "--allow-failures")
    lane = await_lane(tmp_path)
    home = providers_home(host)
    server_of(lane).kill()
    assert "was lost, or dockerlanes died" in project.finish(process, 3).err
    assert project.summary()["status"] == "interrupted"
    await_end(lane)
    until(lambda: not home.exists() and not any((host.folder / "tmp").iterdir()))
    assert not host.holds(LOGIN)


def test_ctrl_c_stops_the_run_there_and_fetches_its_logs(project, host, tmp_path):
    waiting_lane(project)
    process = project.start("all", *host.on)
    await_lane(tmp_path)
    process.send_signal(signal.SIGINT)
    assert "interrupted by SIGINT" in project.finish(process, 130).err
    assert project.outcomes() == {"waits": "cancelled"} and "begun" in project.log("waits")
    assert (tmp_path / "cleaned").exists()


@needs_tmux
def test_the_live_view_and_ctrl_c_on_a_terminal(project, host):
    waiting_lane(project)
    with terminal(project, columns=120) as opened:
        opened.start("all", *host.on)
        opened.shows("waits", "begun")
        opened.press("C-c")
        opened.shows("status=130")
    assert project.outcomes() == {"waits": "cancelled"} and "begun" in project.log("waits")


@pytest.mark.parametrize("loss", [signal.SIGKILL, signal.SIGSTOP], ids=["closed", "silent"])
def test_a_lost_connection_stops_the_run_there(project, host, tmp_path, loss):
    waiting_lane(project)
    process = project.start("all", *host.on, "--engine-timeout", "8s")
    lane, ssh = await_lane(tmp_path), ssh_of(process)
    ssh.send_signal(loss)
    try:
        await_end(lane)
        until((tmp_path / "cleaned").exists)
    finally:
        if loss == signal.SIGSTOP:
            ssh.kill()
    assert "was lost" in project.finish(process, 3).err
    assert project.outcomes() == {"waits": "cancelled"}


def test_two_runs_at_once_and_a_folder_that_is_not_ours(project, host, tmp_path):
    waiting_lane(project, '[lanes.quick]\nrun = "true"')
    foreign = host.workspaces / f"{checkout(project.root)}-1/tree/precious"
    foreign.parent.mkdir(parents=True)
    foreign.touch()
    process = project.start("run", "waits", *host.on)
    lane = await_lane(tmp_path)
    project.run("run", "quick", *host.on)
    assert lane.is_running() and foreign.exists() and len(list(host.workspaces.iterdir())) == 3
    process.terminate()
    project.finish(process, 143)


def test_a_host_that_cannot_run_it(project, host):
    project.registry('[lanes.a]\nrun = "true"\nfiles = ["none/*"]')
    assert "on Engine: " in project.run("all", *host.on, code=2).err
    hello = json.dumps(["hello", {"version": "0.0.1"}])
    host.install(f"echo a greeting; printf '\\036dockerlanes %s\\n' '{hello}'")
    assert "has dockerlanes 0.0.1; install dockerlanes" in project.run("all", *host.on, code=3).err
    host.program.unlink()
    assert "has no dockerlanes" in project.run("all", *host.on, code=3).err
    (host.folder / "user.pub").write_text("")
    assert "cannot log in" in project.run("all", *host.on, code=3).err
    assert not list(project.store.glob("[!.]*"))


def machine(start, stop='echo "$MACHINE_NAME" >"$MARKS/stopped"', more=""):
    start = f'echo $MACHINE_NAME >"$MARKS/started"; {start}'
    return f"[machines.vm]\nstart = '''{start}'''\nstop = '''{stop}'''\n{more}\n"


def was_stopped(tmp_path):
    stopped = tmp_path / "stopped"
    return stopped.exists() and stopped.read_text() == (tmp_path / "started").read_text()


def test_a_machine_is_stopped_after_its_run_and_a_failed_stop_is_an_error(project, host, tmp_path):
    # Only the machine's own ssh_config knows this name.
    start = f"""sed s/Engine/guest/ {host.folder}/ssh_config >"$MACHINE_DIR/ssh_config"
        sleep 1 & echo booting; echo {host.address.replace("Engine", "guest")}"""
    lane = "[lanes.a]\nrun = 'test $WHERE = there'"
    project.registry(machine(start) + lane)
    project.run("all", env={"DOCKERLANES_ON": "vm", "PATH": os.environ["PATH"]})
    assert was_stopped(tmp_path)
    project.registry(machine(start, "echo still busy; exit 1") + lane)
    error = project.run("all", "--on", "vm", code=3).err
    assert "may still exist" in error and "still busy" in error and project.outcomes() == {"a": "passed"}


@pytest.mark.parametrize(
    ("start", "more", "message"),
    [
        ("echo no quota >&2; exit 4", "", "start exited with 4\nerror: no quota"),
        ("echo it is ready", "", "must print the address"),
        ("echo localhost", "", "must print the address"),
        ("sleep 200", 'start-timeout = "2s"', "did not end within"),
    ],
)
def test_a_machine_that_does_not_start_is_stopped(project, tmp_path, start, more, message):
    project.registry(machine(start, more=more) + '[lanes.a]\nrun = "true"')
    assert message in project.run("all", "--on", "vm", code=3, env={"MARKS": str(tmp_path)}).err
    assert was_stopped(tmp_path)


@pytest.mark.parametrize(
    ("moment", "number"), [("start", signal.SIGINT), ("start", signal.SIGKILL), ("run", signal.SIGKILL)]
)
def test_a_machine_is_stopped_after_a_signal(project, host, tmp_path, moment, number):
    slow = 'echo $$ >"$MARKS/p"; mv "$MARKS/p" "$MARKS/pid"; sleep 200'
    waiting_lane(project, machine(slow if moment == "start" else f"echo {host.address}"))
    process = project.start("all", "--on", "vm")
    waiting = await_lane(tmp_path)
    if moment == "run":
        # The lane may be there before the news of the run is here.
        until(lambda: any(each.stat().st_size for each in project.store.glob(f"2*/{JOURNAL}")))
    process.send_signal(number)
    project.finish(process, 130 if number == signal.SIGINT else None)
    until(lambda: was_stopped(tmp_path))
    await_end(waiting)
    if moment == "run":
        until(lambda: list(project.store.glob("*/report.html")))
        assert project.summary()["status"] == "interrupted"


def test_what_is_refused_starts_no_machine(project, tmp_path):
    project.registry(
        machine("true") + '[lanes.a]\nrun = "true"\n[lanes.b]\nrun = "true"\nsecrets = ["UNSET_KEY"]'
    )
    project.env["MARKS"] = str(tmp_path)
    assert "UNSET_KEY is not set" in project.run("all", "--on", "vm", code=2).err
    assert "unknown machine" in project.run("run", "a", "--on", "mv", code=2).err
    assert "an address is written" in project.run("run", "a", "--on", "ssh://-x y", code=2).err
    assert "add --on local" in project.run("run", "a", "--on", "vm", "--attach", code=2).err
    project.run("run", "a", "--on", "vm", "--dry-run")
    project.run("run", "a", "--on", "local", env={"DOCKERLANES_ON": "vm"})
    assert not (tmp_path / "started").exists()


def test_the_variables_that_are_sent(project):
    project.registry("""
        [providers.one]
        credentials = ["ONE_KEY"]
        rotate = true
        lease = { url-env = "BROKER", token-env = "TOKEN", kind = "bot", env = { BOT = "token" } }
        [providers.two]
        credentials = ["TWO_KEY"]
        [packages.app]
        build = "true"
        secrets = ["NPM_TOKEN"]
        [lanes.needed]
        run = "true"
        secrets = ["DB_PASSWORD"]
        [lanes.first]
        providers = ["one"]
        needs = ["app", "needed"]
        optional-env = ["DEBUG", "TWO_KEY"]
        run = "true"
        [lanes.second]
        providers = ["two"]
        secrets = ["SECOND"]
        run = "true"
    """)
    sent = {
        "ONE_KEY",
        "ONE_KEY_2",
        "BROKER",
        "TOKEN",
        "NPM_TOKEN",
        "DB_PASSWORD",
        "DEBUG",
        "DOCKERLANES_PULL",
    }
    opened = open_project(Flags(registry=project.root / "scenarios"))
    access = Access(
        opened.registry, dict.fromkeys([*sent, "TWO_KEY", "SECOND", "AWS_SECRET", "BOT"], "value")
    )
    assert variables_for(plan_for(opened, select(opened, ["first"])), access, ()).keys() == sent


@pytest.mark.docker
def test_container_and_compose_lanes(project, host, busybox):
    project.registry(f"""
        [lanes.container]
        image = "{busybox}"
        copy = ["built/file"]
        run = "grep ignored built/file"
        [lanes.stack]
        compose = ["compose.yaml"]
        run = "docker compose exec -T app grep named /data/word"
    """)
    service = {"image": busybox, "command": "sleep 200", "init": True, "volumes": ["./data:/data:ro"]}
    project.write("compose.yaml", json.dumps({"services": {"app": service}}))
    project.write(".gitignore", "built\ndata\n")
    project.write("built/file", "ignored")
    project.write("data/word", "named")
    project.commit()
    project.run("all", *host.on)
    assert project.outcomes() == {"container": "passed", "stack": "passed"}
    [tree] = host.workspaces.glob("*/tree")
    assert not Project(tree).in_docker()
