import hashlib
import io
import json
import os
import random
import shutil
import tarfile
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from dockerlanes.inputs.declared import lane_inputs
from dockerlanes.inputs.dockerfile import named_images
from dockerlanes.inputs.dockerfile_sources import context_sources
from dockerlanes.model.file_times import FileTimes
from dockerlanes.model.prebuilt import Prebuilt
from dockerlanes.planning.deal import around_reused
from dockerlanes.registry.settings import Options
from dockerlanes.reuse.archives import is_sound
from dockerlanes.reuse.image_sources import dockerfile_images
from dockerlanes.reuse.keys import Keys, Scope
from dockerlanes.secrets.access import Access
from dockerlanes.store import passes
from dockerlanes.util.errors import SetupError

# Each test file holds the name of its case, and whether that fails.
RUNNER = """
    echo '<testsuite>' > "$LANE_ARTIFACTS/junit.xml"
    for file in $LANE_FILES; do
        read -r name body < "$file"
        echo "<testcase name='$name' file='$file'>$body$(cat common)</testcase>"
    done >> "$LANE_ARTIFACTS/junit.xml"
    echo '</testsuite>' >> "$LANE_ARTIFACTS/junit.xml"
"""
SUITE = """
    settings.fail-fast = false
    [lanes.suite]
    run = "sh runner"
    reuse = true
    paths = ["runner", "common"]
    files = ["checks/*_test.txt"]
    split = {split}
    junit = "junit.xml"
    expect-cases = ["a"]
"""


def suite(project, split):
    project.registry(SUITE.format(split=split))
    project.write("runner", RUNNER)
    project.write("common")
    for name in "abcd":
        project.write(f"checks/{name}_test.txt", f"{name}\n")


def reused(project):
    return {name for name, lane in project.lanes().items() if "reused" in lane}


def hooked(folder, condition, action):
    """Return variables with which a new Python runs `action` at each audit event that meets `condition`."""
    hook = f"import os, sys\ndef hook(event, args):\n    if {condition}: {action}\nsys.addaudithook(hook)\n"
    (folder / "sitecustomize.py").write_text(hook)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


@pytest.fixture
def checked(project):
    """A lane that fails when a file exists that its key does not cover."""
    project.registry("""
        [lanes.check]
        run = "test ! -e ../broken; if [ -e ../edits ]; then cp input copy; cp copy input; fi"
        reuse = true
        paths = ["input"]
        optional-env = ["PIN"]
    """)
    project.write("input")
    project.commit()
    return project


@pytest.mark.parametrize(("folder", "is_reused"), [("$LANE_OUTPUT", True), ("dist", False)])
def test_a_needed_host_lane_is_reused_only_if_it_hands_on_an_output(project, folder, is_reused):
    project.registry(f"""
        lanes.build = {{ paths = ["source"], reuse = true, run = 'mkdir -p dist; cp source "{folder}"' }}
        lanes.test = {{ needs = "build", run = "true" }}
    """)
    project.write("source")
    for _ in range(2):
        project.run("all", "--reuse")
    assert reused(project) == ({"build"} if is_reused else set())


@pytest.mark.parametrize("step", ["prepare", "cleanup"])
def test_the_environment_is_an_input_of_a_container_lanes_host_step(project, step):
    project.registry(f'[lanes.check]\nimage = "base"\nrun = "true"\n{step} = "true"')
    registry = project.load()
    assert lane_inputs(registry, registry.lanes["check"]).on_host


@pytest.mark.parametrize(("seed", "split"), [(1, 2), (2, '"auto"')])
def test_reuse_never_changes_the_verdict_over_a_history(project, seed, split, steps=6):
    def result(*flags):
        code = project.run("all", *flags, code=None).code
        lanes = project.lanes().values()
        return code, sorted((case["name"], case["outcome"]) for lane in lanes for case in lane["cases"])

    suite(project, split)
    chance, verdicts = random.Random(seed), []
    for step in range(steps):
        # A store of its own keeps the plain run's failures from overturning a pass.
        found = result("--reuse")
        project.store = (usual := project.store).with_name("plain")
        assert result("--store", project.store) == found, step
        project.store = usual
        verdicts.append(found[0])
        if found[0]:
            suite(project, split)
            (project.root / "checks/e_test.txt").unlink(missing_ok=True)
        name = chance.choice("bcde")
        file = project.root / f"checks/{name}_test.txt"
        chance.choice(
            [
                partial(project.write, file, f"{name}{step}\n"),
                partial(project.write, file, f"{name} <failure/>\n"),
                partial(project.write, "checks/a_test.txt", "renamed\n"),
                partial(project.write, "common", "<failure/>"),
                partial((project.root / "checks/d_test.txt").unlink, missing_ok=True),
                partial(project.write, "unread", str(step)),
            ]
        )()
    assert set(verdicts) == {0, 1}


def test_an_automatic_split_takes_the_slots_of_reused_lanes(project):
    project.registry("""
        settings.parallelism = 2
        lanes.long = { run = "true", estimate = "5h", reuse = true, paths = ["input"] }
        lanes.auto = { run = "true", split = "auto", files = ["checks/*"] }
    """)
    for path in ("input", "checks/a", "checks/b", "checks/c"):
        project.write(path)
    project.run("run", "long", "--reuse", "--no-timings")
    times = {"updatedAt": "2027", "seconds": {f"checks/{name}": [60] for name in "abc"}}
    project.write(project.store / "lane-timings.json", json.dumps({"lanes": {}, "files": {"auto": times}}))
    assert project.run("plan", "--json").json["deals"]["auto"] == [["checks/a", "checks/b", "checks/c"]]
    project.run("all", "--reuse")
    assert sorted(path for lane in project.lanes().values() for path in lane.get("files", ())) == [
        "checks/a",
        "checks/b",
        "checks/c",
    ]
    assert "auto-1" in project.lanes()


def test_a_failure_overturns_a_pass_even_without_reuse(checked):
    checked.run("all", "--reuse")
    assert "Reuses 1 of 1 lane" in checked.run("plan", "--reuse").out
    checked.write("../broken")
    checked.run("all", code=1)
    checked.run("all", "--reuse", code=1)


def test_a_failure_overturns_a_pass_even_if_its_run_is_killed(checked):
    checked.run("all", "--reuse")
    checked.write("../broken")
    checked.write("scenarios/later.toml", 'lanes.later = { run = "echo waiting; sleep 60", stage = "final" }')
    process = checked.start("all", "--no-fail-fast")
    checked.await_log("later", "waiting")
    process.kill()
    checked.finish(process, code=None)
    assert "it has failed" in checked.run("plan", "check", "--reuse").out


@pytest.mark.parametrize("split", ["", "split = 2"])
def test_a_failure_of_one_file_overturns_the_pass_of_its_lane(project, split):
    project.registry(f"""
        [lanes.suite]
        run = "cat $LANE_FILES; test ! -e ../broken"
        reuse = true
        paths = ["checks"]
        files = ["checks/*_test.txt"]
        {split}
    """)
    for name in "abc":
        project.write(f"checks/{name}_test.txt")
    project.run("all", "--reuse")
    project.write("../broken")
    project.run("run", "checks/a_test.txt", code=1)
    project.run("all", "--reuse", code=1)


def test_a_failure_leaves_the_passes_of_other_inputs(checked):
    checked.run("all", "--reuse")
    checked.write("../broken")
    checked.run("all", env={"PIN": "1"}, code=1)
    assert "Reuses 1 of 1 lane" in checked.run("plan", "--reuse").out


def test_a_folder_that_cannot_be_written_gives_passes_and_a_failure_overturns_them(checked, tmp_path):
    folder, locked = tmp_path / "passes", tmp_path / "locked"
    # Root ignores modes, so the system call is refused instead.
    creates = f"event == 'open' and str(args[0]).startswith('{folder}/') and args[2] & os.O_CREAT"
    checked.env |= hooked(
        tmp_path, f"{creates} and os.path.exists('{locked}')", "raise OSError(30, 'Read-only')"
    )
    checked.env |= {"DOCKERLANES_REUSE": "1", "DOCKERLANES_REUSE_DIR": str(folder)}
    checked.run("all", fresh=True)
    before = sorted(folder.iterdir())
    locked.touch()
    broken = checked.write("../broken")
    checked.run("all", fresh=True)
    assert reused(checked) == {"check"}
    checked.run("all", "--no-reuse", code=1, fresh=True)
    broken.unlink()
    assert "no pass is stored in" in checked.run("all", fresh=True).err
    assert not reused(checked)
    assert sorted(folder.iterdir()) == before


def test_a_kill_while_a_pass_is_stored_leaves_no_pass(checked, tmp_path):
    folder = tmp_path / "passes"
    checked.env |= {"DOCKERLANES_REUSE": "1", "DOCKERLANES_REUSE_DIR": str(folder)}
    kill = hooked(
        tmp_path, "event == 'os.rename' and str(args[1]).endswith('.pass')", "os.kill(os.getpid(), 9)"
    )
    checked.run("all", env=kill, fresh=True, code=-9)
    [draft] = folder.glob(".*.draft")
    assert "no pass is stored" in checked.run("plan").out
    os.utime(draft, (0, 0))
    checked.run("all")
    assert (draft.exists(), len(list(folder.glob("*.pass")))) == (False, 1)


def test_a_job_variable_counts_if_a_compose_file_names_it(project):
    project.registry(
        'lanes.web = { run = "true", compose = "compose.yaml", reuse = true, paths = ["input"] }'
    )
    project.write("input")
    project.write("compose.yaml", "services:\n  web:\n    environment: [CI_MODE, 'REF=${GITHUB_REF}']\n")
    key = partial(key_of, project, "web")
    assert key(GITHUB_RUN_ID="1") == key(GITHUB_RUN_ID="2")
    assert key(CI_MODE="1") != key(CI_MODE="2")
    assert key(GITHUB_REF="1") != key(GITHUB_REF="2")


def key_of(project, lane, **environ):
    registry = project.load()
    scope = Scope(registry, Options(), Access(registry, environ), Prebuilt(), [], [])
    key = Keys(scope).of_lanes([registry.lanes[lane]], {})[lane]
    assert not key.unknown
    return key


def test_a_job_variable_counts_if_a_script_of_the_lane_or_its_build_names_it(project):
    project.registry("""
        packages.web = { build = "sh build", inputs = ["build"] }
        lanes.a = { run = "python check", needs = ["web"], reuse = true, paths = ["check"] }
    """)
    project.write("check", "os.environ['CI_FULL'], MY_CI_JOB_ID, CI_JOB_IDS")
    project.write("build", "echo $GITHUB_REF")
    for name, counts in [("CI_FULL", True), ("GITHUB_REF", True), ("CI_JOB_ID", False)]:
        one, other = (key_of(project, "a", **{name: value}) for value in "12")
        assert (one != other) is counts, name


def test_a_runners_configuration_above_a_host_lanes_files_counts(project):
    project.registry("""
        lanes.a = { run = "pytest", reuse = true, paths = ["src", "!tox.ini"], files = ["tests/api/test_*.py"] }
    """)
    project.write("src/data")
    project.write("tests/api/test_a.py")
    counting = ["conftest.py", "tests/conftest.py", "tests/api/conftest.py", "pytest.ini"]
    for path in [*counting, "tests/web/conftest.py", "package.json", "tox.ini"]:
        before = key_of(project, "a")
        project.write(path, "new")
        assert (key_of(project, "a") != before) is (path in counting), path


def test_a_pass_is_not_stored_if_an_input_was_written_under_it(checked):
    checked.write("../edits")
    checked.run("all", "--reuse")
    assert "runs: no pass is stored" in checked.run("plan", "--reuse").out


def test_worktrees_share_passes_packages_and_timings(checked, make_project):
    registry = checked.root / "scenarios/lanes.toml"
    package = """packages.tool = { build = 'echo >> built; cp input "$PACKAGE_OUT"', inputs = ["input"] }"""
    registry.write_text(
        f'{package}\nlanes.packaged = {{ run = "true", needs = ["tool"] }}\n{registry.read_text()}'
    )
    checked.commit()
    checked.run("all", "--reuse")
    other = make_project("other")
    other.env = checked.env
    checked.git("worktree", "add", "-q", "--detach", str(other.root))
    assert "?" not in other.run("plan").out
    other.run("all", "--reuse")
    assert reused(other) == {"check"}
    assert not (other.root / "built").exists()
    assert "check" not in json.loads((other.store / "lane-timings.json").read_text())["lanes"]


def test_a_damaged_linked_or_expired_pass_is_a_miss(checked, tmp_path):
    folder = tmp_path / "passes"
    checked.env |= {"DOCKERLANES_REUSE": "1", "DOCKERLANES_REUSE_DIR": str(folder), "PIN": "4711"}
    checked.run("all")
    [file] = folder.glob("*.pass")
    sound = file.read_bytes()
    assert hashlib.sha256(b"4711").hexdigest()[:16].encode() not in sound
    assert "its pass has expired" in checked.run("plan", "--reuse-max-age", "1ms").out
    file.write_bytes(sound[:-1] + b"x")
    assert "Reuses 0" in checked.run("plan").out
    file.unlink()
    (tmp_path / "elsewhere").write_bytes(sound)
    file.symlink_to(tmp_path / "elsewhere")
    assert "Reuses 0" in checked.run("plan").out


def test_merge_accepts_a_reused_pass_but_not_over_a_later_failure(checked, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text(checked.run("plan", "--json").out)
    checked.run("all", "--reuse", "--reuse-dir", tmp_path / "cache")
    checked.write("../broken")
    checked.run("all", "--run-id", "failed", code=1)
    assert "has failed" in checked.run("plan", "--reuse", "--reuse-dir", tmp_path / "cache").out
    # As on another machine.
    shutil.rmtree(checked.store / ".passes")
    checked.run("all", "--reuse", "--reuse-dir", tmp_path / "cache", "--run-id", "reused")
    assert "1 passed (1 reused)" in checked.run("merge", "reused", "--plan", plan).err
    checked.run("merge", "failed", "reused", "--plan", plan, code=1)


def test_the_oldest_results_go_first_past_the_size_limit(tmp_path, monkeypatch):
    folder, now = passes.Passes(tmp_path), datetime.now(UTC)
    for hours in (1, 2, 3):
        folder.add("lane", passes.ANY_KEY, now - timedelta(hours=hours), passes.Failure())
    newest, middle, oldest = (tmp_path / entry.name for entry in folder.entries("lane"))
    assert folder.prunable(2.5 * 3600) == [oldest]
    monkeypatch.setattr(passes, "SIZE_LIMIT", newest.stat().st_size)
    assert folder.prunable(86400) == [oldest, middle]


@pytest.mark.parametrize(
    "name", ["../out", "/out", "artifacts/..", "artifacts/link/out", "artifacts/link", "other"]
)
def test_an_archive_that_would_write_elsewhere_is_refused(name):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for each, kind in (("log", b"0"), ("artifacts", b"5"), ("artifacts/link", b"2"), (name, b"0")):
            member = tarfile.TarInfo(each)
            member.type, member.linkname = kind, ".."
            tar.addfile(member)
    assert not is_sound(archive)


@pytest.mark.parametrize(
    "text",
    [
        "# built from C:\\\nFROM base:1\n# and \\\nCOPY src /src\n",
        "FROM ba\\\nse:1\nCOPY s\\\nrc /src\n",
        "FROM \\ \r\n\r\n  # why\r\n base:1\r\nCOPY \\\r\n\r\n src /src\r\n",
    ],
)
def test_a_dockerfiles_lines_are_joined_as_docker_joins_them(tmp_path, text):
    (file := tmp_path / "Dockerfile").write_bytes(text.encode())
    assert named_images(file, {}) == ["base:1"]
    assert context_sources(file) == ("src",)


def test_a_dockerfile_names_its_images_or_is_unknown(tmp_path):
    file = tmp_path / "Dockerfile"
    file.write_text(
        "ARG TAG=1\nFROM base:$TAG AS one\nFROM one\nCOPY --from=one a b\nCOPY --chown=1 \\\n --from=tools a b\n"
        "RUN --mount=type=bind,from=data,target=/d true\n"
    )
    assert named_images(file, {"TAG": "2"}) == ["base:2", "tools", "data"]
    for text in ("FROM base:$UNSET", "FROM base\nADD https://example.invalid/a /a"):
        file.write_text(text)
        with pytest.raises(SetupError):
            dockerfile_images(file, {})


def test_a_deal_around_reused_files_has_each_file_once_and_no_empty_part():
    chance = random.Random(18)
    for _ in range(200):
        files = [f"f{number}" for number in range(chance.randint(1, 12))]
        groups = [[], [], [], []]
        for path in files:
            chance.choice(groups).append(path)
        parts = chance.randint(1, len(files))
        deal = around_reused(groups[0], list(filter(None, groups[1:])), parts, FileTimes())
        assert (len(deal), all(deal)) == (parts, True)
        assert sorted(path for part in deal for path in part) == sorted(files)
        assert sum(bool(set(part) & set(groups[0])) for part in deal) == min(parts, len(groups[0]))
