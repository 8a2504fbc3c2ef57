"""`watch` with containers: the attempt that is ready ahead gives what a fresh `run` would."""

import signal
import subprocess
import uuid

import pytest

from support.compose import needs_compose
from support.lifetimes import processes
from support.project import docker, until
from support.watching import Watch, save_by_rename

READY = "Ready for the next save"
WEB = '{{ image = "{}", init = true, ready.port = 80, copy = ["seed"], command = "{}" }}'
SERVE = "sh -c 'cp -n /workspace/seed /tmp/seed; exec httpd -f -p 80 -h /tmp'"


def suite(project, image, run='"for f in $LANE_FILES; do sh $f; done"', keys=""):
    project.registry(f"""
        [lanes.api]
        image = "{image}"
        copy = ["src", "tests"]
        files = ["tests/test_*.sh"]
        run = {run}
        services.web = {WEB.format(image, SERVE)}
        {keys}
    """)
    project.write("seed", "first\n")
    project.write("src/lib", "one\n")
    # It fails if an earlier round has been in its container.
    project.write("tests/test_a.sh", "mkdir /tmp/a && echo =a $(cat src/*) $(wget -qO- web/seed)\n")
    project.write("tests/test_b.sh", "echo =b\n")
    project.write(".gitignore", ".artifacts\n")
    project.commit()


def containers(project):
    return {name for kind, name in project.in_docker() if kind == "container"}


def service_of(project, watch):
    """Wait until the next attempt is ready, and return the id of its run."""
    watch.shows(READY)
    return docker("inspect", "-f", '{{index .Config.Labels "dockerlanes.run"}}', min(containers(project)))


def test_each_save_runs_what_it_affects_in_the_attempt_that_was_ready(project, busybox):
    suite(project, busybox, keys="snapshot = true\nexclusive = true")
    watch = Watch(project, "api")
    assert watch.round() == {"api": "passed a one first b"}

    ready = service_of(project, watch)
    assert len(project.run("runs", "--json").json["runs"]) == 1
    # What waits holds no pool.
    project.run("run", "tests/test_b.sh", "--deadline", "60s")
    save_by_rename(project, "tests/test_b.sh", "echo =B; exit 1\n")
    assert watch.round() == {"api": "failed B"}
    assert watch.run_id == ready
    assert watch.summary["lanes"][0]["focus"] == {"files": ["tests/test_b.sh"]}

    ready = service_of(project, watch)
    project.write("tests/test_c.sh", "echo =c\n")
    assert watch.round() == {"api": "passed c"}
    assert watch.run_id == ready

    project.git("stash", "-uq")
    watch.round()
    ready = service_of(project, watch)
    # The old name must be gone from the container.
    project.git("mv", "src/lib", "src/moved")
    assert watch.round() == {"api": "passed a one first b"}
    assert watch.run_id == ready

    ready = service_of(project, watch)
    project.write("seed", "second\n")
    assert watch.round() == {"api": "passed a one second b"}
    assert not (project.store / ready).exists()

    watch.shows(READY)
    watch.end(signal.SIGINT, 130)
    assert all((folder / "summary.json").exists() for folder in project.store.glob("2*"))


def test_an_image_is_rebuilt_only_for_what_it_copies_and_a_stopped_container_is_no_verdict(project, busybox):
    project.write("Dockerfile", f"FROM {busybox}\nCOPY version /\n")
    project.write("version", "=1\n")
    project.write("test_a", "=a\n")
    project.registry("""
        [images.app]
        context = "."
        [lanes.api]
        image = "app"
        copy = ["test_a"]
        run = ["cat", "/version", "test_a"]
        [lanes.waits]
        image = "app"
        mounts = ["./note:/note:ro"]
        run = "cat /note"
    """)
    project.write("note", "=old\n")
    watch = Watch(project, "api", "waits", "-j2")
    assert watch.round() == {"api": "passed 1 a", "waits": "passed old"}
    ready = service_of(project, watch)
    project.write("test_a", "=A\n")
    assert (watch.round(), watch.run_id) == ({"api": "passed 1 A"}, ready)
    assert not (project.store / ready / "waits.log").exists()
    watch.shows(READY)
    save_by_rename(project, "note", "=new\n")
    assert watch.round() == {"waits": "passed new"}
    watch.shows(READY)
    docker("rm", "-f", *containers(project))
    until(lambda: not list(project.store.glob(".live/*")))
    project.write("version", "=2\n")
    assert watch.round() == {"api": "passed 2 A", "waits": "passed new"}
    watch.end(signal.SIGTERM, 143)


@needs_compose
def test_host_lanes_with_services_a_stack_or_prepare(project, busybox):
    project.write("seed", "=seed\n")
    project.write("input", "=1\n")
    project.write(
        "compose.yaml", f"services: {{ idle: {{ image: '{busybox}', command: sleep 99, init: true }} }}"
    )
    project.registry(f"""
        [lanes.host]
        paths = ["input"]
        run = "curl -s $LANE_SERVICE_WEB_80/seed; cat input"
        services.web = {WEB.format(busybox, SERVE)}
        [lanes.stack]
        paths = ["input"]
        compose = ["compose.yaml"]
        run = "cat input"
        [lanes.prepared]
        image = "{busybox}"
        paths = ["input"]
        prepare = "mkdir -p out; cp input out/made"
        copy = ["out"]
        run = "cat out/made"
    """)
    watch = Watch(project, "*")
    watch.round()
    ready = service_of(project, watch)
    project.write("input", "=2\n")
    assert watch.round() == {"host": "passed seed 2", "stack": "passed 2", "prepared": "passed 2"}
    assert watch.run_id == ready
    watch.end(signal.SIGINT, 130)


@pytest.mark.parametrize("in_round", [False, True], ids=["idle", "in a round"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_nothing_is_left(project, busybox, number, in_round):
    suite(project, busybox)
    watch = Watch(project, "tests/test_b.sh")
    watch.shows(READY)
    if in_round:
        project.write("tests/test_b.sh", "echo asleep; sleep 99\n")
        project.await_log("api", "asleep")
    watch.end(number, 130 if number == signal.SIGINT else -number)
    if number == signal.SIGKILL:
        until(lambda: not list(project.store.glob(".live/*")))
    else:
        until(lambda: not processes(project))
    assert not project.in_docker()
    statuses = [project.summary(each.name)["status"] for each in sorted(project.store.glob("2*"))]
    assert sorted(statuses) == ["interrupted"] * in_round + ["passed"]


def test_a_file_that_the_base_image_copies_with_onbuild_is_watched(project, busybox):
    base = f"watch-test-{uuid.uuid4().hex}:1"
    project.registry('images.app.context = "."\nlanes.a = { image = "app", run = "cat /input" }')
    project.write("Dockerfile", f"FROM {base}\n")
    project.write("base/Dockerfile", f"FROM {busybox}\nLABEL test={base}\nONBUILD COPY input /input\n")
    project.write("input", "=1\n")
    docker("build", "-q", "-t", base, str(project.root / "base"))
    try:
        watch = Watch(project, "a")
        assert watch.round() == {"a": "passed 1"}
        project.write("input", "=2\n")
        assert watch.round() == {"a": "passed 2"}
        watch.end(signal.SIGINT, 130)
    finally:
        subprocess.run(["docker", "rmi", "-f", base], capture_output=True, check=False)
