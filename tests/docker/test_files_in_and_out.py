import os

import pytest


def tree_of(folder):
    return sorted(
        str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir() or path.is_symlink()
    )


def test_copy_stages_files_that_the_lane_owns_and_cannot_change_in_the_checkout(project, busybox):
    project.write(".gitignore", "dist/\n*.tmp\n")
    project.write("src/run me.sh", "#!/bin/sh\necho ran\n", mode=0o750)
    project.write("src/private", "mine", mode=0o600)
    project.write("src/junk.tmp")
    project.write("dist/app.whl")
    project.write("unnamed")
    (project.root / "src/link").symlink_to("private")
    project.commit()
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        image = "{busybox}"
        network = "none"
        [lanes.a]
        extends = "t"
        matrix = {{ user = ["root", "app", "4242:7"] }}
        user = "{{{{user}}}}"
        copy = ["src", "dist"]
        artifacts = "src/new"
        run = '''
        find . ! -type d | sort
        "src/run me.sh"; stat -c %a "src/run me.sh"; readlink src/link
        echo changed > src/private; touch src/new; id -u > $LANE_ARTIFACTS/uid; chmod 0 $LANE_ARTIFACTS/uid
        grep -c -e ' /workspace' -e ' /lane' /proc/mounts || true
        '''
        [lanes]
        typo = {{ extends = "t", copy = "scr", prepare = "true", run = "true" }}
        nobody = {{ extends = "t", copy = "src", user = "nobody-here", run = "true" }}
    """)
    project.run("all", code=1)
    for name, uid in {"a-root": "0", "a-app": "1000", "a-4242-7": "4242"}.items():
        staged = ["./dist/app.whl", "./src/link", "./src/private", "./src/run me.sh"]
        assert project.log(name).splitlines() == [*staged, "ran", "750", "private", "0"]
        assert tree_of(project.artifacts(name)) == ["src/new", "uid"]
        kept = project.artifacts(name) / "uid"
        assert (kept.read_text().strip(), kept.stat().st_uid) == (uid, os.getuid())
    assert (project.root / "src/private").read_text() == "mine"
    assert "scr matches nothing" in project.lanes()["typo"]["reason"]
    assert "nobody-here" in project.lanes()["nobody"]["reason"]


@pytest.fixture(params=["host", "container"])
def where(request, busybox):
    """The keys that put a lane there."""
    return f'image = "{busybox}"\nnetwork = "none"\ncopy = "out"' if request.param == "container" else ""


def test_artifacts_come_back_after_any_outcome_but_never_old_ones(project, where):
    project.write("out/old.txt", "from an earlier run")
    project.write("out/rewritten.txt", "same")
    os.utime(project.root / "out/rewritten.txt", (1e9, 1e9))
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        {where}
        [lanes.hung]
        extends = "t"
        run = 'echo x > "$LANE_ARTIFACTS/a"; echo x > out/b.log; sleep 300'
        artifacts = "out/*.log"
        timeout = "3s"
        [lanes.failed]
        extends = "t"
        run = '''
        mkdir out/in; printf same > out/rewritten.txt; touch out/in/c.txt out/d.no
        mkdir -p "$LANE_ARTIFACTS/out/in"; touch "$LANE_ARTIFACTS/out/in/c.txt"
        false
        '''
        artifacts = ["out/**/*.txt", "absent"]
        [lanes.retried]
        extends = "t"
        run = 'echo $TOKEN > "$LANE_ARTIFACTS/try$LANE_ATTEMPT"; test $LANE_ATTEMPT = 2'
        retries = 1
        retry-delay = "0s"
        secrets = "TOKEN"
    """)
    project.run("all", code=1, env={"TOKEN": "hunter2-hunter2"})
    assert project.outcomes() == {"hung": "timed-out", "failed": "failed", "retried": "flaky"}
    assert tree_of(project.artifacts("hung")) == ["a", "out/b.log"]
    assert tree_of(project.artifacts("failed")) == ["out/in/c-2.txt", "out/in/c.txt", "out/rewritten.txt"]
    assert [tree_of(project.artifacts("retried", number)) for number in (1, 2)] == [["try1"], ["try2"]]
    assert "hunter2" not in (project.artifacts("retried") / "try1").read_text()


def test_odd_artifacts_stay_inside_the_attempts_folder(project, where, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("untouched")
    project.write(
        "out/odd.sh",
        f"""
        mkdir out/made; echo x > out/made/private
        cd "$LANE_ARTIFACTS"
        ln -s {outside} out; ln -s {outside}/private absolute; ln -s ../../../../../.. up; ln -s loop loop
        echo x > plain; ln -s plain inner; ln plain hard; ln loop loop-again; mkfifo pipe
        echo x > setuid; chmod 6777 setuid
        mkdir shut; echo x > shut/in; chmod 400 shut/in; chmod 500 shut
        touch -- -rf ..dots 'back\\slash' "$(printf 'new\\nline')" "$(printf 'bad\\377')" "$(printf %0240d 0)"
        """,
    )
    project.registry(f"""
        [templates.t]
        {where}
        [lanes]
        odd = {{ extends = "t", run = "sh -e out/odd.sh", artifacts = "out/made" }}
        swapped = {{ extends = "t", run = 'rmdir "$LANE_ARTIFACTS"; ln -s {outside} "$LANE_ARTIFACTS"' }}
        removed = {{ extends = "t", run = 'rmdir "$LANE_ARTIFACTS"' }}
        replaced = {{ extends = "t", run = 'rmdir "$LANE_ARTIFACTS"; touch "$LANE_ARTIFACTS"' }}
    """)
    project.run("all")
    folder = project.artifacts("odd")
    # In a container the link `out` has taken that name by the time that the glob is collected.
    made = "out-2/made/private" if where else "out/made/private"
    names = ["-rf", "..dots", "back\\slash", "new\nline", os.fsdecode(b"bad\xff"), "0" * 240]
    assert tree_of(folder) == sorted([*names, "plain", "inner", "hard", "setuid", "shut/in", made])
    assert [(folder / name).read_text() for name in ("inner", "hard", "shut/in")] == ["x\n"] * 3
    assert (folder / "setuid").stat().st_mode & 0o7777 == 0o755
    assert "left out the artifact absolute" in project.log("odd")
    assert tree_of(project.artifacts("swapped")) == []
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("private", "untouched")]


def test_each_attempt_gets_a_fresh_home_and_caches_outlive_the_run(project, where):
    project.write("out/keep")
    project.write("states/old/.apprc", "old settings\n")
    user = 'user = "app"' if where else ""
    engine = "true" if where else "docker version >/dev/null"
    project.registry(f"""
        [states.old]
        home = "states/old"
        env = {{ CHANNEL = "stable" }}
        [templates.t]
        {where}
        {user}
        [lanes.upgrade]
        extends = "t"
        state = "old"
        run = 'cat ~/.apprc; echo $CHANNEL; echo new > ~/.apprc; {engine}; test $LANE_ATTEMPT = 2'
        retries = 1
        retry-delay = "0s"
        [lanes]
        empty = {{ extends = "t", state = "empty", run = "ls -A ~; touch ~/x" }}
        writer = {{ extends = "t", cache = "deps", run = 'echo x >> "$LANE_CACHE/file"' }}
        reader = {{ extends = "t", cache = "deps", run = 'cat "$LANE_CACHE/file"', stage = "final" }}
        other = {{ extends = "t", cache = "other", run = 'ls -A "$LANE_CACHE"', stage = "final" }}
    """)
    project.run("all")
    assert project.log("upgrade").count("old settings\nstable\n") == 2
    assert (project.root / "states/old/.apprc").read_text() == "old settings\n"
    assert [project.log(name) for name in ("empty", "reader", "other")] == ["", "x\n", ""]
    project.run("run", "writer", "reader")
    assert project.log("reader") == "x\nx\n"
