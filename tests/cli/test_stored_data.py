import json

from support.disks import small_store
from support.lifetimes import await_files, claims, peak_megabytes, processes
from support.project import until


def timings(project):
    return json.loads((project.store / "lane-timings.json").read_text())["lanes"]


def test_concurrent_runs_keep_their_processes_folders_and_timings(project):
    project.registry("""
        [lanes.wait]
        matrix = { n = ["a", "b"] }
        run = "touch $LANE_NAME; until [ -e go ]; do sleep 0.02; done"
    """)
    first = project.start("run", "wait-a")
    await_files(project, "wait-a")
    second = project.start("run", "wait-b")
    await_files(project, "wait-b")
    project.write("go")
    project.finish(first)
    project.finish(second)
    assert len(list(project.store.glob("*/summary.json"))) == 2
    assert timings(project).keys() == {"wait-a", "wait-b"}


def test_a_damaged_timings_file_is_reported_and_what_can_be_read_is_kept(project):
    project.registry('[lanes.new]\nrun = "true"')
    damaged = '{"version": 1, "lanes": {"old": {"durationSeconds": 5, "status": 0}, "cut": {"durati'
    project.write(".artifacts/docker-tests/lane-timings.json", damaged)
    assert "lane-timings.json is damaged" in project.run("all").err
    assert timings(project).keys() == {"old", "new"}
    assert (project.store / "lane-timings.json.damaged").read_text() == damaged


def test_a_damaged_catalog_only_costs_a_build(project):
    project.registry("""
        [packages.app]
        build = 'touch "$PACKAGE_OUT/file"'
        [lanes.user]
        needs = ["app"]
        run = "true"
    """)
    entries = [{"fingerprint": "", "name": name, "content": ""} for name in ("a", "b", "c", "..", "")]
    project.write(".artifacts/docker-tests/.builds/app/generations.json", json.dumps(entries))
    bystander = project.write(".artifacts/docker-tests/.builds/other/file")
    project.run("all")
    assert bystander.exists()


def test_any_output_passes_in_bounded_memory_and_no_escape_reaches_the_terminal(project):
    project.registry(r"""
        [lanes.line]
        run = "echo first; head -c 100000000 /dev/zero | tr '\\0' x; echo last; exit 1"
        [lanes.binary]
        run = '''printf 'a\0b\377\376c\033[2J\033]0;title\007d\n'; exit 1'''
    """)
    with (project.root / "stderr").open("w") as stderr:
        run = project.start(
            "all", "--no-fail-fast", "--verbose", "--max-log-size", "1MB", stderr=stderr, fresh=True
        )
        assert peak_megabytes(project, run, code=1) < 200
    log = project.log("line")
    assert (log[:7], "xlast\n" in log[-100:], "bytes of output left out" in log) == ("first\nx", True, True)
    assert len(log) < 1_100_000
    assert (
        (project.folder() / "binary.log").read_bytes().startswith(b"a\0b\377\376c\033[2J\033]0;title\007d\n")
    )
    shown = (project.root / "stderr").read_text()
    assert "ab\ufffd\ufffdcd" in shown
    assert not set(shown) & set("\0\033\007")


def test_a_full_disk_stops_the_run_with_a_clear_error(project):
    project.registry("""
        [lanes.flood]
        run = "setsid sleep 600 & head -c 3000000 /dev/zero; wait"
    """)
    with small_store(project):
        assert "No space left on device" in project.run("all", code=3).err
        assert processes(project) == claims(project) == []
        # This one finds the disk full from the start.
        assert "No space left on device" in project.run("all", code=3).err
        until(lambda: not claims(project))
