"""`watch` with host lanes: what a save runs, and the keys."""

import signal

from support.project import until
from support.terminal import needs_tmux, terminal
from support.watching import Watch, save_by_rename

IDLE = "Watching for changes."
REGISTRY = """
    [lanes.api]
    paths = ["src", "tests"]
    files = ["tests/test_*.sh"]
    run = "for f in $LANE_FILES; do sh $f; done"
    [lanes.docs]
    paths = ["README"]
    run = "echo =docs"
"""


def suite(project):
    project.registry(REGISTRY)
    project.write("README")
    project.write("src/lib")
    project.write("tests/test_a.sh", "echo =a\n")
    project.write("tests/test_b.sh", "echo =b\n")
    project.write(".gitignore", ".artifacts\n*.log\n")
    project.commit()


def test_a_save_runs_what_it_affects_with_failed_files_first(project):
    suite(project)
    project.git("checkout", "-qb", "other")
    project.git("mv", "tests/test_b.sh", "tests/test_d.sh")
    project.write("src/deep/new", "x")
    project.commit()
    project.git("checkout", "-q", "main")
    watch = Watch(project, "api", "docs")
    assert watch.round() == {"api": "passed a b", "docs": "passed docs"}
    project.write("src/ignored.log", "x")
    project.write("tests/.test_b.sh.swp", "x")
    save_by_rename(project, "tests/test_b.sh", "echo =b; test ! -s src/lib\n")
    assert watch.round() == {"api": "passed b"}
    project.write("tests/test_c.sh", "echo =c; test -s src/lib\n")
    assert watch.round() == {"api": "failed c"}
    save_by_rename(project, "tests/test_a.sh", "echo =a; true\n")
    assert watch.round() == {"api": "passed a"}
    assert "Not passed in an earlier round: tests/test_c.sh\n" in watch.shows(IDLE)
    project.write("src/lib", "x")
    assert watch.round()["api"] == "failed c a b"
    (project.root / "tests/test_c.sh").unlink()
    (project.root / "src/lib").unlink()
    assert watch.round() == {"api": "passed a b"}
    project.git("checkout", "-qf", "other")
    while (
        watch.round() != {"api": "passed a b"} or watch.summary["lanes"][0]["files"][1] != "tests/test_d.sh"
    ):
        pass
    assert watch.summary["source"] == {"commit": project.git("rev-parse", "HEAD")}
    watch.end(signal.SIGINT, 130)


def test_a_watched_final_lane_ends_every_round(project):
    suite(project)
    project.registry(REGISTRY + '    stage = "final"\n')
    watch = Watch(project, "api", "docs")
    watch.round()
    project.write("tests/test_b.sh", "echo =B\n")
    assert watch.round() == {"api": "passed B", "docs": "passed docs"}
    project.write("README", "x")
    assert watch.round() == {"api": "passed a B", "docs": "passed docs"}
    watch.end(signal.SIGINT, 130)


def test_a_round_has_the_env_files_as_they_are_now(project):
    project.registry('lanes.a = { paths = ["src"], run = "echo =$MODE; sed s/^/=/ .env" }')
    files = {".gitignore": "*.env", "src": "", "test.env": "MODE=one", ".env": "API_TOKEN=first-8f3a61c0\n"}
    for path, text in files.items():
        project.write(path, text)
    project.commit()
    watch = Watch(project, "a", "--env-file", "test.env")
    assert watch.round() == {"a": "passed one API_TOKEN=***"}
    save_by_rename(project, ".env", "API_TOKEN=second-5d92be47\n")
    project.write("src", "x")
    assert watch.round() == {"a": "passed one API_TOKEN=***"}
    save_by_rename(project, "test.env", "not a pair")
    watch.shows("error: ")
    save_by_rename(project, "test.env", "MODE=two")
    assert watch.round() == {"a": "passed two API_TOKEN=***"}
    watch.end(signal.SIGINT, 130)


def test_an_env_file_that_a_lane_writes_starts_no_round(project):
    project.registry('lanes.a = { paths = ["src"], run = "echo =$(cat src); echo PORT=$$ >test.env" }')
    for path, text in {".gitignore": "*.env", "src": "one", "test.env": ""}.items():
        project.write(path, text)
    project.commit()
    watch = Watch(project, "a", "--env-file", "test.env")
    assert watch.round() == {"a": "passed one"}
    watch.shows(IDLE)
    project.write("src", "two")
    assert watch.round() == {"a": "passed two"}
    watch.end(signal.SIGINT, 130)


def test_a_round_that_ends_while_the_registry_is_read_again_goes_back_to_watching(project):
    # The lane's new file has the registry read again, and so many lanes make that outlast the round.
    project.registry(f"""
        lanes.a = {{ paths = ["src"], run = "echo PORT=$$ >test.env; sleep 0.1" }}
        lanes.other = {{ matrix.n = {list(map(str, range(5000)))}, run = "true" }}
    """)
    for path, text in {".gitignore": "*.env", "src": "one", "test.env": ""}.items():
        project.write(path, text)
    project.commit()
    watch = Watch(project, "a", "--env-file", "test.env")
    assert watch.round() == {"a": "passed"}
    watch.shows(IDLE)
    watch.end(signal.SIGINT, 130)


def test_a_deleted_test_runs_the_lanes_that_need_its_lane(project):
    suite(project)
    project.registry(REGISTRY + '    needs = "api"\n')
    watch = Watch(project, "docs")
    watch.round()
    (project.root / "tests/test_b.sh").unlink()
    assert watch.round() == {"api": "passed a", "docs": "passed docs"}
    watch.end(signal.SIGINT, 130)


def test_the_work_of_a_round_that_ends_in_an_error_joins_the_next(project):
    suite(project)
    project.registry(REGISTRY + '    state = "old"\n    [states.old]\n    home = "../home"\n')
    (home := project.root.parent / "home").mkdir()
    watch = Watch(project, "api", "docs")
    watch.round()
    home.rmdir()
    project.write("README", "x")
    watch.shows("is not a folder")
    home.mkdir()
    project.write("tests/test_b.sh", "echo =B\n")
    assert watch.round() == {"api": "passed B", "docs": "passed docs"}
    watch.end(signal.SIGINT, 130)


def test_a_save_cancels_the_round_and_a_broken_registry_does_not_end_watching(project):
    suite(project)
    project.write("tests/test_a.sh", "test -s README || { echo asleep; sleep 99; }\n")
    watch = Watch(project, "api", "docs", "-j2")
    project.await_log("api", "asleep")
    watch.shows("docs in")
    project.write("README", "x")
    assert watch.round()["api"] == "cancelled"
    assert watch.round() == {"api": "passed b", "docs": "passed docs"}
    project.registry("[lanes.api")
    assert "lanes.toml" in watch.shows("error: ") + watch.shows(IDLE)
    project.write("tests/test_b.sh", "echo =B\n")
    watch.shows("error: ")
    project.registry(REGISTRY.replace("=docs", "=new"))
    assert watch.round() == {"api": "passed B", "docs": "passed new"}
    watch.end(signal.SIGINT, 130)


def test_what_a_lane_writes_starts_no_round_and_old_rounds_are_removed(project):
    project.registry('[lanes.a]\nrun = "echo same > generated; echo $LANE_RUN_ID > output"')
    project.write("generated")
    project.write("source")
    project.commit()
    project.run("run", "a", "--run-id", "by-hand")
    for number in range(25):
        for name in (".watch", "plan.json"):
            (project.store / f"old-{number}").mkdir(exist_ok=True)
            (project.store / f"old-{number}" / name).write_text("{}")
        (project.store / f"old-{number}/events.jsonl").write_text(
            (project.store / "by-hand/events.jsonl").read_text()
        )
    watch = Watch(project, "a")
    watch.shows("Taken for output of the round, and not for a save: output")
    project.write("source", "x")
    watch.shows("Changed: source")
    watch.shows(IDLE)
    watch.end(signal.SIGINT, 130)
    assert len(list(project.store.glob("*/.watch"))) == 20
    assert len(list(project.store.glob("2*"))) <= 6
    assert (project.store / "by-hand").exists()


def test_bad_targets_end_it_at_once(project):
    suite(project)
    assert "apo" in project.run("watch", "apo", code=2).err


@needs_tmux
def test_the_keys(project):
    suite(project)
    project.write("README", "x")
    project.registry(REGISTRY.replace("echo =docs", "test ! -s README"))

    def press(key, rounds):
        screen.press(key)
        until(lambda: screen.history().count("q quits") == rounds)
        return set(project.lanes())

    with terminal(project) as screen:
        before = screen.modes()
        screen.start("watch", "api", "docs")
        screen.shows("q quits")
        assert press("f", 2) == {"docs"}
        assert press("Enter", 3) == {"docs"}
        assert press("a", 4) == {"api", "docs"}
        screen.press("q")
        screen.shows("status=0")
        assert screen.modes() == before


def test_an_ignored_file_that_a_link_leads_to_is_a_save(project):
    suite(project)
    project.write("linked.log")
    (project.root / "src/link").symlink_to("../linked.log")
    project.write("tests/test_a.sh", "echo =a; test ! -s src/link\n")
    watch = Watch(project, "api")
    assert watch.round() == {"api": "passed a b"}
    project.write("linked.log", "x")
    assert watch.round()["api"].startswith("failed a")
    watch.end(signal.SIGINT, 130)


def test_the_removal_of_an_empty_folder_is_a_save(project):
    suite(project)
    (project.root / "src/uploads/new").mkdir(parents=True)
    project.write("tests/test_a.sh", "echo =a; test -d src/uploads/new\n")
    watch = Watch(project, "api")
    assert watch.round() == {"api": "passed a b"}
    watch.shows(IDLE)
    (project.root / "src/uploads/new").rmdir()
    assert watch.round()["api"].startswith("failed a")
    watch.end(signal.SIGINT, 130)


def test_saves_are_seen_in_a_folder_that_a_link_leads_to_and_after_that_link_is_gone(project):
    suite(project)
    project.write(".gitignore", ".artifacts\nnode_modules\n")
    watch = Watch(project, "api")
    assert watch.round() == {"api": "passed a b"}
    # As npm links a workspace. The folder's events then come under the link's name, and end with the link.
    (project.root.parent / "node_modules").mkdir()
    (project.root.parent / "node_modules/tests").symlink_to(project.root / "tests")
    (project.root.parent / "node_modules").rename(project.root / "node_modules")
    project.write("src/lib", "x")
    assert watch.round() == {"api": "passed a b"}
    for text in ("one", "two"):
        project.write("tests/test_b.sh", f"echo ={text}\n")
        assert watch.round() == {"api": f"passed {text}"}
    (project.root / "node_modules/tests").unlink()
    project.write("src/lib", "y")
    assert watch.round() == {"api": "passed a two"}
    project.write("tests/test_c.sh", "echo =c\n")
    assert watch.round() == {"api": "passed c"}
    project.write("tests/test_b.sh", "echo =three\n")
    assert watch.round() == {"api": "passed three"}
    watch.end(signal.SIGINT, 130)
