"""A final lane checks what the others leave, also where a rerun, `--reuse` or `--changed` would leave those out."""

import shutil

import pytest

# Longer than a file name can be.
LONG_WORD = "x" * 300


@pytest.fixture
def logged(project):
    project.registry("""
        [lanes.app]
        paths = ["app"]
        reuse = true
        run = 'mkdir -p logs; cp app logs'
        [lanes.other]
        manual = true
        run = "true"
        [lanes.check]
        stage = "final"
        paths = ["forbidden"]
        run = '! grep -rsf forbidden logs'
    """)
    for path, text in {".gitignore": "logs", "app": "WARNING", "forbidden": "ERROR"}.items():
        project.write(path, text)
    project.commit()
    return project


def ran(project, *arguments, code=0):
    """Run as on a new machine, and list the lanes that were not reused."""
    shutil.rmtree(project.root / "logs", ignore_errors=True)
    project.run(*arguments, code=code)
    return {name for name, lane in project.lanes().items() if "reused" not in lane}


@pytest.mark.parametrize(("path", "text"), [("app", "ERROR"), ("forbidden", "WARNING")])
def test_an_edit_of_either_lane_picks_both(logged, path, text):
    assert "Nothing to run" in logged.run("all", "--changed", "HEAD").err
    logged.write(path, text)
    assert ran(logged, "all", "--changed", "HEAD", code=1) == {"app", "check"}


@pytest.mark.parametrize("paths", ["", 'paths = ["logs"],'])
def test_if_it_is_always_picked_only_an_edit_of_its_script_picks_the_others(logged, paths):
    logged.registry(f"""
        lanes.app = {{ paths = ["app"], run = "true" }}
        lanes.check = {{ stage = "final", {paths} run = "sh forbidden {LONG_WORD}" }}
    """)
    logged.write("forbidden")
    logged.commit()
    assert ran(logged, "all", "--changed", "HEAD") == {"check"}
    logged.write("forbidden", "true")
    assert ran(logged, "all", "--changed", "HEAD") == {"app", "check"}


def test_a_host_lane_is_reused_only_in_a_run_without_one(logged):
    logged.write("app", "ERROR")
    assert ran(logged, "run", "app", "--reuse") == {"app"}
    assert not ran(logged, "run", "app", "--reuse")
    assert ran(logged, "all", "--reuse", code=1) == {"app", "check"}


@pytest.mark.parametrize("failing", ["app", "check"])
def test_a_rerun_takes_both_whichever_failed(logged, tmp_path, failing):
    runs = tmp_path / "runs"
    if failing == "app":
        (logged.root / "app").unlink()
    else:
        logged.write("app", "ERROR")
    both = "dockerlanes run app\ndockerlanes run check\n"
    logged.run("all", "--no-fail-fast", "--log-dir", runs / "1", code=1)
    logged.run("run", "other")
    assert logged.run("rerun", "--print").out == both
    assert logged.run("rerun", runs, "--print").out == both

    assert ran(logged, "run", "check", "--log-dir", runs / "2") == {"check"}
    assert logged.run("rerun", "--print").out == both
    plan = logged.write("../plan.json", logged.run("plan", "--json").out)
    logged.run("merge", runs, "--plan", plan, code=1)
    assert logged.outcomes()[failing] == "failed"
    assert logged.run("rerun", "latest", "--print").out == both
