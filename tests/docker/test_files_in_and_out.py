import os

import pytest

from support.files import tree_of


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
    names = ["-rf", "..dots", "back\\slash", "new%0Aline", os.fsdecode(b"bad\xff"), "0" * 240]
    assert tree_of(folder) == sorted(
        [*names, "plain", "inner", "hard", "setuid", "shut/in", "out/made/private"]
    )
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


def test_what_prepare_and_cleanup_write_is_kept_whatever_happens(project, where):
    project.write("out/keep")
    project.registry(f"""
        [settings]
        fail-fast = false
        parallelism = 1
        [templates.t]
        {where}
        artifacts = "out/*.log"
        prepare = "echo prepare > out/before.log"
        cleanup = "rm out/*.log; echo cleanup > out/after.log"
        [lanes]
        unprepared = {{ extends = "t", prepare = "echo prepare > out/before.log; false", run = "true" }}
        hung = {{ extends = "t", run = "echo run > out/run.log; sleep 300", timeout = "2s" }}
        replaced = {{ extends = "t", run = "echo run > out/after.log" }}
        extended = {{ extends = "t", run = "echo run >> out/before.log" }}
    """)
    project.run("all", code=1)
    kept = {
        lane: {path.name: path.read_text().split() for path in project.artifacts(lane).glob("out/*")}
        for lane in project.lanes()
    }
    steps = {"before.log": ["prepare"], "after.log": ["cleanup"]}
    assert kept == {
        "unprepared": steps,
        "hung": steps | {"run.log": ["run"]},
        "replaced": steps | {"after.log": ["run"], "after-2.log": ["cleanup"]},
        "extended": steps | {"before.log": ["prepare", "run"]},
    }


def test_every_report_is_judged_under_the_name_that_the_lane_gave_it(project, where):
    project.write("out/keep")
    project.write(
        "out/twice.sh", 'cp out/good out/junit.xml; cp -r out "$LANE_ARTIFACTS"; cp out/bad out/junit.xml'
    )
    project.write("out/good", '<testsuite><testcase name="unit"/></testsuite>')
    project.write("out/bad", '<testsuite><testcase name="e2e"><failure/></testcase></testsuite>')
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        {where}
        artifacts = "out/junit.xml"
        junit = "out/junit.xml"
        [lanes]
        twice = {{ extends = "t", run = "sh -e out/twice.sh" }}
        shadowed = {{ extends = "t", run = 'touch "$LANE_ARTIFACTS/out"; cp out/bad out/junit.xml' }}
        restored = {{ extends = "t", prepare = "cp out/good out/junit.xml", run = "true" }}
        rewritten = {{ extends = "t", prepare = "cp out/good out/junit.xml", run = "cat out/good > out/junit.xml" }}
    """)
    project.run("all", code=1)
    reasons = {name: lane.get("reason") or "" for name, lane in project.lanes().items()}
    assert "e2e" in reasons["twice"]
    assert "e2e" in reasons["shadowed"]
    assert "no JUnit report" in reasons["restored"]
    assert project.outcomes()["rewritten"] == "passed"


def test_a_home_is_never_written_through_its_links(project, where, tmp_path):
    real = tmp_path / "real-home"
    for path in (".cloud/credentials", ".cloud/config", ".token"):
        (real / path).parent.mkdir(parents=True, exist_ok=True)
        (real / path).write_text("made-up-value-0123456789\n")
    project.write("out/keep")
    project.write("shared/rc", "shared\n")
    home = project.write("states/home/keep").parent
    (home / ".cloud").symlink_to(real / ".cloud")
    (home / ".token").symlink_to(real / ".token")
    (home / ".rc").symlink_to("../../shared/rc")
    project.registry(f"""
        [providers.cloud]
        files = ["~/.cloud/credentials", "~/.token"]
        [states.user]
        home = "states/home"
        [lanes.a]
        {where}
        providers = "cloud"
        state = "user"
        run = 'cd; test -s .cloud/config; cat .rc; for f in .cloud/credentials .token .rc; do test -s $f; : > $f; done'
    """)
    project.run("all", env={"HOME": str(real), "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG", "")})
    assert project.log("a") == "shared\n"
    assert all(path.stat().st_size for path in (real / ".cloud/credentials", real / ".token", home / ".rc"))


def test_a_long_list_of_files_reaches_every_step_as_a_file(project, where):
    project.write("out/keep")
    for number in range(600):
        project.write(f"tests/{number:0230}.py")
    count = 'wc -l < "$LANE_FILES_LIST"'
    project.registry(f"""
        [lanes.a]
        {where}
        files = "tests/*.py"
        prepare = '{count}'
        run = '{count}'
        cleanup = '{count}'
    """)
    project.run("all")
    assert project.log("a").split() == ["600"] * 3


def test_users_of_one_cache_can_change_each_others_files(project, busybox):
    project.registry(f"""
        [lanes.a]
        matrix = {{ user = ["root", "app", "4242"] }}
        image = "{busybox}"
        network = "none"
        user = "{{{{user}}}}"
        cache = "deps"
        run = 'umask 077; cd "$LANE_CACHE"; mkdir -p in; echo x >> in/file; sleep 0.3; wc -l < in/file'
    """)
    project.run("all")
    assert sorted(project.log(name).strip() for name in project.lanes()) == ["1", "2", "3"]


def test_a_service_gets_the_package_and_the_list_that_its_env_names(project, busybox):
    project.write("tests/a.py")
    project.registry(f"""
        [packages.app]
        build = 'echo built > "$PACKAGE_OUT/file"'
        [lanes.a]
        needs = "app"
        files = "tests/*.py"
        run = "true"
        [lanes.a.services.s]
        image = "{busybox}"
        env = {{ FILE = "${{LANE_PACKAGE_APP}}/file", LIST = "${{LANE_FILES_LIST}}" }}
        command = ["sh", "-c", "cat $FILE $LIST"]
        one-shot = true
    """)
    project.run("all")
    assert (project.artifacts("a") / "s.log").read_text() == "built\ntests/a.py\n"
