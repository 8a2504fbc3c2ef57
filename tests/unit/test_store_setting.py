import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from dockerlanes.cleanup.clean_files import clean_files
from dockerlanes.cleanup.clean_request import CleanRequest, OldRuns
from dockerlanes.cli.common.flags import Flags
from dockerlanes.cli.common.project import open_project
from dockerlanes.cli.common.store import find_store
from dockerlanes.store.layout import Store
from dockerlanes.store.run_lock import in_use, live_run_locks, new_run_lock
from dockerlanes.util import tree
from dockerlanes.util.errors import StoreError

LANE = '[lanes.a]\nrun = "true"\n'


@pytest.mark.parametrize(
    ("flag", "variables", "expected"),
    [
        (None, {}, "by-key"),
        (None, {"E2E_STORE": "by-prefix"}, "by-prefix"),
        (None, {"E2E_STORE": "by-prefix", "DOCKERLANES_STORE": "by-variable"}, "by-variable"),
        ("by-flag", {"DOCKERLANES_STORE": "by-variable"}, "scenarios/by-flag"),
    ],
)
def test_every_command_finds_the_same_store(project, monkeypatch, flag, variables, expected):
    settings = '[settings]\nstore = "by-key"\nenv-prefix = "E2E_"\n'
    project.registry(settings + LANE)
    monkeypatch.chdir(project.root / "scenarios")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    flags = Flags({"store": flag} if flag else {})
    opened = open_project(flags)
    assert opened.store.folder == project.root / expected
    printed = ["--store", flag or str(project.root / expected)] if variables else []
    assert opened.registry_arguments == printed
    for rest in (LANE, "[lanes.a]\nunknown = 1", "[lanes.a]\nrun = "):
        project.registry(settings + rest)
        assert find_store(flags).folder == project.root / expected


@pytest.mark.parametrize("pattern", [".", "out", "**/*.xml", "*/*/*/*.xml", "out/*", "out/**"])
def test_no_glob_enters_a_moved_store_or_a_log_dir(project, pattern):
    store = Store.named(project.root, "out/results")
    store.create()
    for folder in ("results", "logs", "mine"):
        project.write(f"out/{folder}/run/junit.xml")
    store.write_run_marker(project.root / "out/logs")
    assert tree.files(project.root, [pattern]) == ["out/mine/run/junit.xml"]


def test_a_folder_that_holds_other_things_is_not_taken_over(project):
    mine = [project.write(path, "{}") for path in (".builds/ci.yml", ".caches/x", "old/summary.json")]
    store = Store.named(project.root, ".")
    store.create()
    assert store.folder == Store.named(project.root, ".").folder == project.root / "dockerlanes-store"
    assert not (project.root / ".gitignore").exists()
    later = ("coverage/summary.json", "tf/plan.json", "lane-timings.json.bak")
    mine += [project.write(f"dockerlanes-store/{path}", "{}") for path in later]
    clean_files(CleanRequest(store, print, runs=OldRuns(), builds=True, caches=True, everything=True))
    assert all(path.exists() for path in mine)


def test_restored_timings_do_not_move_the_store(project):
    project.write("cache/lane-timings.json", "{}")
    assert Store.named(project.root, "cache").folder == project.root / "cache"


def test_checkouts_that_share_a_store_keep_their_builds_and_runs_apart(tmp_path):
    one, two = (Store.named(tmp_path / name, "../store") for name in ("one", "two"))
    (run := one.folder / "run").mkdir(parents=True)
    one.write_run_marker(run)
    assert (one.ran_here(run), two.ran_here(run)) == (True, False)
    assert one.timings(None) == two.timings(None)
    assert one.builds != two.builds


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
@pytest.mark.parametrize("existed", [False, True])
def test_a_store_that_cannot_be_written_names_the_setting(project, existed):
    store = Store(project.root)
    if existed:
        store.create()
    (folder := store.folder if existed else project.root).chmod(0o555)
    with pytest.raises(StoreError, match="--store"):
        store.create()
    folder.chmod(0o755)


def test_a_claim_outlives_the_deletion_of_its_store(project):
    store = Store(project.root)
    store.create()
    with new_run_lock(store) as run_lock:
        run_lock.link_run(store.folder / "run")
        private = run_lock.private_folder()
        run_lock.use("before")
        assert not run_lock.restore()
        shutil.rmtree(store.folder)
        with ThreadPoolExecutor() as pool:
            list(pool.map(run_lock.use, "abcd"))
        assert run_lock.restore()
        assert live_run_locks(store) == [run_lock]
        assert in_use(store) == {"before", *"abcd"}
        assert (run_lock.private_folder(), run_lock.run_folder.resolve()) == (private, store.folder / "run")
    private.rmdir()
    assert run_lock.is_dead()
