"""Nothing at or under a mount is written, deleted or given another owner or mode."""

import os
import subprocess

import pytest

from support.files import tree_of
from support.project import docker

PASSING = '<testsuite><testcase name="t"/></testsuite>'


def state_of(folder):
    return {
        str(path): (found.st_uid, found.st_mode, found.st_ino, found.st_ctime_ns)
        for path in [folder, *folder.rglob("*")]
        if (found := path.lstat())
    }


def image_with(project, busybox, script):
    project.write("image/Dockerfile", f"FROM {busybox}\nRUN {script}\n")
    return '[images.own]\ncontext = "image"'


def test_a_mount_wins_over_all_that_is_sent_in(project, busybox):
    for path in ("conf/app", "conf/sub/x", "releases/1/code", "states/home/.apprc"):
        project.write(path, "copied\n")
    (project.root / "current").symlink_to("releases/1")
    for path in ("mine/app", "mine/sub/x", "mine/.apprc"):
        project.write(path, "mine\n", mode=0o644)
    image = image_with(project, busybox, "ln -s /workspace /app")
    project.registry(f"""
        {image}
        [states.user]
        home = "states/home"
        [settings]
        fail-fast = false
        [templates.t]
        image = "{busybox}"
        network = "none"
        user = "app"
        copy = ["conf", "releases", "current"]
        [lanes]
        folder = {{ extends = "t", mounts = "./mine:/workspace/conf/", workdir = "conf/sub", run = "cat x" }}
        file = {{ extends = "t", mounts = "./mine/app:/workspace/conf/app:ro", run = "cat conf/app" }}
        all = {{ extends = "t", mounts = "./mine:/workspace", run = "cat app; test ! -e conf" }}
        home = {{ extends = "t", mounts = "./mine:/lane/home", state = "user", run = "cat ~/.apprc" }}
        image-link = {{ extends = "t", image = "own", mounts = "./mine:/app/conf", run = "cat conf/app" }}
        no-workdir = {{ extends = "t", mounts = "./mine:/workspace", workdir = "new", run = "true" }}
        [lanes.copied-link]
        extends = "t"
        mounts = "./mine:/workspace/current/data"
        run = "cat current/data/app; test -s current/code"
        [lanes.ours]
        extends = "t"
        mounts = "./mine:/lane"
        state = "user"
        run = 'cat /lane/app; cp ~/.apprc "$LANE_ARTIFACTS"'
        [lanes.service]
        run = "echo mine"
        [lanes.service.services.s]
        image = "{busybox}"
        user = "app"
        copy = "conf"
        mounts = "./mine:/workspace/conf"
        command = "grep mine conf/app"
        one-shot = true
    """)
    before = state_of(project.root / "mine")
    project.run("all", code=1)
    assert state_of(project.root / "mine") == before
    lanes = project.lanes()
    assert "mine/new is not a folder" in lanes.pop("no-workdir")["reason"]
    assert {name: project.log(name) for name in lanes} == dict.fromkeys(lanes, "mine\n")
    assert tree_of(project.artifacts("ours")) == [".apprc"]


def test_old_files_in_a_mount_are_no_artifacts_and_a_quick_rewrite_is(project, busybox):
    project.write("out/junit.xml", PASSING)
    project.write("again", 'r=$(cat out/junit.xml); printf %s "$r" > out/junit.xml')
    volume = f"dockerlanes-test-{os.urandom(4).hex()}"
    project.registry(f"""
        [settings]
        fail-fast = false
        parallelism = 1
        order = "declared"
        [templates.t]
        image = "{busybox}"
        network = "none"
        junit = "**/junit.xml"
        [templates.checkout]
        extends = "t"
        mounts = "./:/app"
        workdir = "/app"
        artifacts = "**/junit.xml"
        [templates.volume]
        extends = "t"
        mounts = "{volume}:/workspace/out"
        workdir = "."
        artifacts = "*/junit.xml"
        run = '''echo '{PASSING}' > out/junit.xml'''
        [lanes]
        stale-artifacts = {{ extends = "t", mounts = "./out:/lane/artifacts", run = 'touch "$LANE_ARTIFACTS/new"' }}
        stale-checkout = {{ extends = "checkout", run = "chmod 600 out/junit.xml" }}
        rewritten = {{ extends = "checkout", prepare = "touch out/junit.xml", run = "sh again" }}
        first = {{ extends = "volume" }}
        second = {{ extends = "volume" }}
        stale-volume = {{ extends = "volume", run = "true" }}
    """)
    project.run("all", code=1)
    outcomes = project.outcomes()
    assert outcomes == {name: "failed" if name.startswith("stale") else "passed" for name in outcomes}
    assert tree_of(project.artifacts("stale-artifacts")) == ["new"]
    assert tree_of(project.artifacts("rewritten")) == ["out/junit.xml"]


def test_clean_removes_the_volumes_that_mounts_made_and_no_others(project, busybox):
    made, users = (f"dockerlanes-test-{os.urandom(4).hex()}" for _ in range(2))
    docker("volume", "create", users)
    try:
        project.write("data/file")
        project.registry(f"""
            [lanes.a]
            image = "{busybox}"
            network = "none"
            copy = "data"
            mounts = ["{made}:/made", "{users}:/workspace/data"]
            run = "test ! -e data/file"
        """)
        project.run("all")
        project.run("clean", "--caches")
        assert {made, users} & set(docker("volume", "ls", "-q").split()) == {users}
    finally:
        subprocess.run(["docker", "volume", "rm", made, users], capture_output=True, check=False)


@pytest.mark.parametrize("workdir", ["/", "/big"])
def test_only_what_was_written_comes_out_of_a_large_workdir(project, busybox, workdir):
    script = f"mkdir /big; cd {workdir}; head -c 20000000 /dev/zero > blob; touch -t 200001010000 old.png edited.png"
    project.registry(f"""
        {image_with(project, busybox, script)}
        [lanes.a]
        image = "own"
        network = "none"
        workdir = "{workdir}"
        artifacts = ["*.png", "shots/*.png", "!secret.png"]
        run = '''
        chmod 600 old.png; echo x > edited.png; touch new.png secret.png other
        mkdir /tmp/real; ln -s /tmp/real shots; touch shots/a.png; touch -t 200001010000 moved.png
        '''
    """)
    project.run("all")
    assert tree_of(project.artifacts("a")) == ["edited.png", "moved.png", "new.png", "shots/a.png"]
