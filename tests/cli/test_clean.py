import os
import time

import pytest

from support.lifetimes import await_files


@pytest.fixture(autouse=True)
def no_docker(project):
    project.env["DOCKER_HOST"] = f"unix://{project.root.parent}/none.sock"
    project.registry("""
        [packages.app]
        build = 'cp version "$PACKAGE_OUT"'
        inputs = ["version"]
        [lanes.user]
        needs = ["app"]
        cache = "downloads"
        run = 'touch "$LANE_CACHE/file"'
        [lanes.holder]
        needs = ["app"]
        cache = "held"
        run = '''
        touch "$LANE_CACHE/file" holding
        until [ -e go ]; do sleep 0.02; done
        cat "$LANE_CACHE/file" "$LANE_PACKAGE_APP/version"
        '''
    """)


def store_run(project, name, days_old):
    plan = project.write(f".artifacts/docker-tests/{name}/plan.json", "{}")
    for path in (plan, plan.parent):
        os.utime(path, (time.time() - days_old * 86400,) * 2)


def names(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


def test_old_runs_go_by_number_or_age_and_nothing_else_does(project):
    for age in range(1000):
        store_run(project, f"run-{age:03}", age)
    project.write(".artifacts/docker-tests/notes/mine.txt")
    assert project.run("clean", "--runs", "--dry-run").out.count("would remove run ") == 990
    assert project.run("clean", "--older-than", "20d12h").out.count("removed run ") == 979
    project.run("clean", "--keep-last", "2")
    assert names(project.store) == ["notes", "run-000", "run-001"]


def test_a_log_dir_goes_only_when_asked_and_only_if_it_is_still_that_run(project):
    outside = project.root.parent
    project.store.mkdir(parents=True)

    def link(name, run_id):
        moment = "2027-01-01T00:00:00Z"
        summary = f'"status": "passed", "lanes": [], "startedAt": "{moment}", "finishedAt": "{moment}"'
        project.write(f"../{name}/summary.json", f'{{"runId": "{run_id}", {summary}}}')
        (project.store / name).symlink_to(outside / name)

    link("unasked", "unasked")
    project.run("clean", "--all")
    link("asked", "asked")
    link("reused", "another")
    project.run("clean", "--all", "--log-dirs")
    assert names(project.store) == []
    assert [path.parent.name for path in sorted(outside.glob("*/summary.json"))] == ["reused", "unasked"]


def test_a_store_that_is_a_link_keeps_what_else_is_there(project, tmp_path):
    project.registry('lanes.a.run = "true"')
    project.write("../disk/terraform/plan.json", "{}")
    (disk := project.root.parent / "disk").joinpath("backup").symlink_to(tmp_path / "unmounted")
    project.store.parent.mkdir()
    project.store.symlink_to(disk)
    project.run("all", "--run-id", "ours")
    project.run("clean", "--all")
    assert {"backup", "terraform", "ours"}.intersection(names(disk)) == {"backup", "terraform"}


def test_packages_and_caches_go_unless_current_or_in_use(project):
    def packages():
        return sorted(path.read_text() for path in project.store.glob(".builds/app/*/version"))

    project.write("version", "held")
    holder = project.start("run", "holder", "--run-id", "live")
    await_files(project, "holding")
    for version in ("old", "new"):
        project.write("version", version)
        project.run("run", "user")
    project.run("clean", "--builds")
    assert (packages(), names(project.store / ".caches")) == (["held", "new"], ["downloads", "held"])
    project.write("version", "old")
    project.run("run", "user")
    project.run("clean", "--all")
    assert (packages(), names(project.store / ".caches"), names(project.store)) == (
        ["held"],
        ["held"],
        ["live"],
    )
    project.write("go")
    project.finish(holder)


def test_it_works_with_a_broken_registry_and_says_what_may_stay_in_docker(project):
    project.registry("not toml")
    store_run(project, "old", 1)
    project.write(".artifacts/docker-tests/.kept")
    assert "could not remove what is in Docker" in project.run("clean", "--all", code=3).err
    assert names(project.store) == []
