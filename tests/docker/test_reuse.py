import json
import os
import random
import subprocess
import uuid

import pytest

from support.project import docker

REGISTRY = """
    settings.fail-fast = false
    packages.tool = {{ build = 'cp tool/source "$PACKAGE_OUT"', inputs = ["tool"] }}
    images.app = {{ context = "app", args.FLAVOUR = "plain" }}
    states.user.home = "home"
    lanes.copied = {{ image = "{busybox}", copy = ["src"], run = 'echo shown; echo kept > "$LANE_ARTIFACTS/note"' }}
    lanes.built = {{ image = "app", run = "true" }}
    lanes.referenced = {{ image = "{moving}", run = "true" }}
    lanes.packaged = {{ image = "{busybox}", needs = ["tool"], run = "true" }}
    lanes.stateful = {{ image = "{busybox}", state = "user", run = "true" }}
    lanes.told = {{ image = "{busybox}", optional-env = ["LEVEL"], secrets = ["TOKEN"], run = "true" }}
    [lanes.served]
    image = "{busybox}"
    run = "true"
    network = "none"
    services.seed = {{ image = "{busybox}", copy = ["seed"], command = "true", one-shot = true }}
"""


def ran(project):
    return {name for name, lane in project.lanes().items() if "reused" not in lane}


@pytest.fixture
def move(busybox, tmp_path):
    """Points a tag at a new image. Name it before `project`, whose images must be removed first."""
    made = []

    def move(tag):
        (tmp_path / "moved").mkdir(exist_ok=True)
        (tmp_path / "moved/Dockerfile").write_text(f"FROM {busybox}\nLABEL test={uuid.uuid4()}\n")
        made.append(docker("build", "-q", "-t", tag, str(tmp_path / "moved")))
        return tag

    yield move
    for image in reversed(made):
        subprocess.run(["docker", "rmi", "-f", image], capture_output=True, check=False)


def keep_size_and_time(file):
    before = file.stat()
    file.write_text(file.read_text()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_change_of_each_kind_of_input_runs_its_lane(move, project, busybox):
    base, moving = (move(f"reuse-test-{uuid.uuid4().hex}:1") for _ in range(2))
    registry = project.registry(REGISTRY.format(busybox=busybox, moving=moving))
    project.write("app/Dockerfile", f"FROM {base}\nARG FLAVOUR\nCOPY data /data\n")
    for path in ("app/data", "src/a", "src/b", "src/c", "tool/source", "home/.rc", "seed/rows"):
        project.write(path, "one")
    project.commit()
    project.env["TOKEN"] = "first-secret"
    project.run("all", "--reuse", "--run-id", "first")

    assert "reused    copied" in project.run("all", "--reuse").err
    assert not ran(project)
    assert [phase["name"] for phase in project.summary()["phases"]] == ["preflight"]
    assert project.lanes()["copied"]["reused"]["runId"] == "first"
    assert "shown" in project.log("copied")
    assert (project.artifacts("copied") / "note").read_text() == "kept\n"

    def edit(old, new):
        return lambda: registry.write_text(registry.read_text().replace(old, new))

    root, copied = project.root, "the files that it copies"
    mutations = [
        ("copied", copied, lambda: keep_size_and_time(root / "src/a")),
        ("copied", copied, lambda: (root / "src/b").chmod(0o600)),
        ("copied", copied, (root / "src/c").unlink),
        ("copied", copied, lambda: (root / "src/link").symlink_to("a")),
        ("copied", "its definition", edit("echo shown", "echo other")),
        ("built", "the image app", lambda: keep_size_and_time(root / "app/data")),
        ("built", "the image app", lambda: move(base)),
        ("built", "the image app", edit("plain", "spicy")),
        ("referenced", f"the image {moving}", lambda: move(moving)),
        ("packaged", "the package tool", lambda: keep_size_and_time(root / "tool/source")),
        ("stateful", "its state's home", lambda: project.write("home/.rc", "two")),
        ("served", copied, lambda: project.write("seed/more")),
        ("told", "the variable LEVEL", lambda: project.env.update(LEVEL="")),
        ("told", "the variable TOKEN", lambda: project.env.update(TOKEN="second-secret")),
    ]
    random.Random(18).shuffle(mutations)
    for lane, reason, mutate in mutations:
        mutate()
        project.run("all", "--reuse")
        # A build command inherits every variable but the secrets.
        assert ran(project) == {lane, *(["packaged"] if "LEVEL" in reason else [])}, reason
        planned = {
            each["name"]: each for each in json.loads((project.folder() / "plan.json").read_text())["lanes"]
        }
        assert planned[lane]["notReused"] == f"{reason} changed"
    assert not any(b"-secret" in each.read_bytes() for each in (root / ".git").rglob("*.pass"))


def test_an_edited_test_file_runs_alone_unless_another_input_names_it(project, busybox):
    project.registry(f"""
        [lanes.suite]
        image = "{busybox}"
        copy = ["checks"]
        files = ["checks/*_test.sh"]
        split = 2
        run = 'for each in $LANE_FILES; do sh "$each"; done'
    """)
    for name in "abcd":
        project.write(f"checks/{name}_test.sh", "true")

    def files_run():
        project.run("all", "--reuse")
        lanes = project.lanes().values()
        reused = {path for lane in lanes for each in lane.get("reusedFiles", ()) for path in each["files"]}
        return "".join(sorted(path[7] for lane in lanes for path in lane["files"] if path not in reused))

    assert files_run() == "abcd"
    project.write("checks/b_test.sh", "echo edited")
    assert files_run() == "b"
    assert files_run() == ""
    project.write("checks/a_test.sh", ". checks/c_test.sh")
    assert files_run() == "abcd"


def test_a_context_counts_by_what_is_copied_unless_a_base_has_onbuild(project, busybox):
    base = f"reuse-test-{uuid.uuid4().hex}:1"
    project.registry(f"""
        images.plain.context = "."
        images.triggered = {{ context = ".", dockerfile = "Triggered" }}
        lanes.plain = {{ image = "{busybox}", needs = ["plain"], run = "true" }}
        lanes.triggered = {{ image = "triggered", run = "true" }}
    """)
    project.write("Dockerfile", "FROM scratch\nCOPY needs /needs\n")
    project.write("Triggered", f"FROM {base}\n")
    project.write("base/Dockerfile", f"FROM {busybox}\nLABEL test={base}\nONBUILD COPY other /other\n")
    project.write("other")
    docker("build", "-q", "-t", base, str(project.root / "base"))
    try:
        for path, expected in (("needs", {"plain", "triggered"}), ("other", {"triggered"})):
            project.write(path, "edited")
            project.commit()
            project.run("all", "--reuse")
            assert ran(project) == expected
    finally:
        subprocess.run(["docker", "rmi", "-f", base], capture_output=True, check=False)


def test_an_output_comes_back_and_an_equal_one_spares_the_lane_that_needs_it(project, busybox):
    project.registry(f"""
        lanes.make = {{ image = "{busybox}", copy = ["src"], run = 'head -1 src/text > "$LANE_OUTPUT/line"' }}
        lanes.use = {{ image = "{busybox}", needs = ["make"], copy = ["use"], run = 'cat "$LANE_INPUT_MAKE/line"' }}
    """)
    project.write("use")
    for path, text, expected, line in (
        ("src/text", "one\n", {"make", "use"}, "one"),
        ("use", "edited", {"use"}, "one"),
        ("src/text", "one\nmore\n", {"make"}, "one"),
        ("src/text", "two\n", {"make", "use"}, "two"),
        ("unread", "", set(), "two"),
    ):
        project.write(path, text)
        project.run("all", "--reuse")
        assert (ran(project), project.log("use").split()[-1]) == (expected, line)
