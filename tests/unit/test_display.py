import os
import pty
import re
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.cells import cell_len

from dockerlanes.model import events
from dockerlanes.model.jobs import Job
from dockerlanes.registry.settings import Options
from dockerlanes.reports import markdown
from dockerlanes.terminal.dashboard import TimeLeft
from dockerlanes.terminal.progress import open_display
from dockerlanes.terminal.waiting import WaitingJobs
from dockerlanes.util.text import plain
from support.story import HOSTILE, Story, mixed_story, play_mixed


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    for name in ("CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")


@pytest.fixture
def on_terminal(monkeypatch):
    """Plays a story on an 80x24 terminal and returns what reached it."""
    screen, device = pty.openpty()
    termios.tcsetwinsize(device, (24, 80))

    def read():
        seen = b""
        with suppress(OSError):
            while chunk := os.read(screen, 65536):
                seen += chunk
        return seen.decode()

    def run(play):
        with ThreadPoolExecutor() as pool, os.fdopen(device, "w", encoding="utf-8") as stream:
            monkeypatch.setattr(sys, "__stderr__", stream)
            reading = pool.submit(read)
            play()
        return reading.result()

    yield run
    os.close(screen)


def watch(story, **options):
    options = Options().model_copy(update={"failure_tail_lines": 80, "status_interval": 30} | options)
    story.display = open_display(story.record, options, story.last_line)
    story.display.show(story.record.start)
    return story.display


def show_mixed(folder, **facts):
    story = mixed_story(folder)
    watch(story).close(play_mixed(story, **facts))


def test_a_run_is_told_line_by_line(tmp_path, capfd):
    show_mixed(tmp_path)
    rerun = "dockerlanes run broken --registry 'my lanes'"
    out, err = capfd.readouterr()
    assert out == ""
    assert err.splitlines() == [
        "00:00 run       20270102T100043Z-7f3a: 4 lanes, about 1m00s",
        "00:00 start     image:app",
        "00:01 FAILED    image:app in 1s: the build exited 1",
        "      | no such package",
        "00:00 start     good",
        "00:04 passed    good in 4s [1/4]",
        "00:01 start     shaky",
        "00:02 retry     shaky attempt 1 timed out: silent for 1s; again in 2s",
        "00:04 start     shaky (attempt 2)",
        "00:06 flaky     shaky in 3s [2/4] attempt 1: silent for 1s",
        "00:05 start     broken",
        "00:10 FAILED    broken in 5s [3/4] exit status 7",
        "      | first",
        "      | the cause",
        f"      rerun: {rerun}",
        "",
        "Run failed in 10s: 1 passed, 1 flaky, 1 failed, 1 not run, 1 skipped",
        "  image:app: failed after 1s (the build exited 1)",
        "  broken: failed after 5s (exit status 7)",
        f"      {rerun}",
        "  shaky: flaky (attempt 1: silent for 1s)",
        "  not run (image:app failed): unbuilt",
        "  skipped (live mode is skip): live-one",
        f"Results: {tmp_path}",
        "Rerun:   dockerlanes rerun 20270102T100043Z-7f3a --registry 'my lanes'",
    ]


def test_a_lane_abandoned_in_its_backoff_shows_its_failure(tmp_path, capfd):
    story = Story(tmp_path, ["a"])
    display = watch(story)
    story.attempt("a", "failed", again_in=5, log="the cause")
    story.tell(events.RunHalted(reason="SIGINT", cancel=True))
    story.tell(events.LaneAbandoned(lane="a", reason="SIGINT"))
    display.close(story.finish(status="interrupted", leftovers=["container 1234"]))
    err = capfd.readouterr().err
    for fact in ("SIGINT; stopping what runs", "| the cause", "Run interrupted", "remove: container 1234"):
        assert fact in err


@pytest.mark.parametrize("interval", [30, 0])
def test_status_names_what_runs_and_what_waits_unless_it_is_off(tmp_path, capfd, interval):
    story = Story(tmp_path, ["a", "b"], limits={"docker": 1})
    display = watch(story, status_interval=interval)
    story.take_pools("a")
    story.start("a")
    story.lines["a"] = "\x1b[1mcompiling"
    display.tick()
    display.close(None)
    status = r"0/2 ended, 1 running, 1 waiting\n.* a for .* \| compiling\n.* b: pool docker is full"
    assert bool(re.search(status, capfd.readouterr().err)) == bool(interval)
    assert display.interval > 0


def test_streamed_output_ends_before_its_lane_does(tmp_path, capfd):
    story = Story(tmp_path, ["a"])
    display = watch(story, verbose=True)
    story.start("a")
    display.echo("a", b"one\ntwo")
    story.end("a")
    display.close(None)
    assert "a | one\na | two\n00:01 passed" in capfd.readouterr().err


def test_on_github_only_our_own_lines_are_commands(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    story = mixed_story(tmp_path)
    display = watch(story, verbose=True)
    display.echo("broken", HOSTILE.encode())
    story.tell(events.Notice(message=HOSTILE))
    display.close(play_mixed(story, log=HOSTILE, reason=HOSTILE + " 100%0A"))
    err = capfd.readouterr().err
    commands = [line.strip() for line in err.splitlines() if line.strip().startswith("::")]
    assert [command.split("::")[1] for command in commands] == [
        *["group", "endgroup"] * 2,
        "error title=dockerlanes",
        "error title=image%3Aapp%3A failed after 1s",
        "error title=broken%3A failed after 5s",
        "warning title=shaky%3A flaky",
    ]
    assert "##[" not in err and "100%250A" in commands[-2]


@pytest.mark.parametrize("room", [100_000, 400])
def test_the_step_summary_is_appended_within_its_limit(tmp_path, capfd, monkeypatch, room):
    page, earlier = tmp_path / "step.md", "x" * (markdown.MOST_BYTES - room)
    page.write_text(earlier)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(page))
    show_mixed(tmp_path)
    assert page.read_text().removeprefix(earlier).startswith("\n## ❌ Run failed")
    assert page.stat().st_size <= markdown.MOST_BYTES


def test_a_step_summary_that_cannot_be_written_is_a_warning(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path))
    show_mixed(tmp_path)
    assert "::could not write the step summary" in capfd.readouterr().err


def chatter(folder, status, **streams):
    """A process that streams 20 MB, and says on stdout when its display has closed."""
    script = f"""
import sys
from dockerlanes.registry.settings import Options
from dockerlanes.terminal.progress import open_display
from support.story import Story
story = Story({str(folder)!r}, [])
display = open_display(story.record, Options(verbose=True), story.last_line)
for _ in range(400):
    display.echo("a", b"x" * 50_000 + b"\\n")
import dockerlanes.terminal.stderr_writer as writer
writer._CLOSING_SECONDS = 0.05
display.close(story.finish(status={status!r}))
print("rich" in sys.modules, flush=True)
"""
    command = [sys.executable, "-c", script]
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, **streams)


def test_a_stalled_reader_holds_nothing_up_and_still_gets_the_verdict(tmp_path):
    with chatter(tmp_path, "passed", stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"False\n"
        err = process.stderr.read()
    assert b"for a slow reader" in err and b"Run passed" in err and len(err) < 10_000_000


def test_an_interrupted_run_does_not_wait_for_a_stalled_reader(tmp_path):
    with chatter(tmp_path, "interrupted", stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0


def test_a_reader_that_left_changes_nothing(tmp_path):
    with chatter(tmp_path, "passed", stderr=subprocess.PIPE) as process:
        process.stderr.close()
        assert process.wait(60) == 0


def test_a_process_without_stderr_writes_nowhere(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(sys, "__stderr__", None)
    show_mixed(tmp_path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("name", "value"), [("CI", "true"), ("TERM", "dumb")])
def test_ci_and_dumb_terminals_get_plain_lines(tmp_path, monkeypatch, on_terminal, name, value):
    monkeypatch.setenv(name, value)
    seen = on_terminal(lambda: show_mixed(tmp_path))
    assert "Run failed" in seen and "\x1b" not in seen


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_is_coloured_unless_told_not_to(tmp_path, monkeypatch, on_terminal, no_color):
    monkeypatch.setenv("NO_COLOR", no_color)
    seen = on_terminal(lambda: show_mixed(tmp_path, log=HOSTILE, reason=HOSTILE))
    assert bool(re.search(r"\x1b\[[\d;]*3\dm", seen)) != bool(no_color)
    assert "[bold]x[/nope]" in seen


def test_the_dashboard_fits_a_small_terminal(tmp_path, monkeypatch, on_terminal):
    names = [f"lane-{number}" for number in range(500)]
    pools = {f"pool-{number}": 4 for number in range(30)}
    jobs = [Job(name, ((f"pool-{number % 30}", 1),), 60, "main") for number, name in enumerate(names)]
    story, frames = Story(tmp_path, names, jobs=jobs, limits=pools), []
    story.lines = dict.fromkeys(names, "[/nope] " + "漢字" * 200)
    monkeypatch.setattr(
        "dockerlanes.terminal.stderr_writer.StderrWriter.set_footer", lambda _, text: frames.append(text)
    )

    def play():
        display = watch(story)
        for name in names[:120]:
            story.take_pools(name)
            story.start(name)
        story.end("lane-0", "failed")
        story.free_pools("lane-0")
        display.tick()
        display.close(None)

    on_terminal(play)
    frame = plain(frames[0])
    assert len(frame.splitlines()) < 24 and max(map(cell_len, frame.splitlines())) < 80
    for fact in ("1/500 1 failed", " left", "pool-1 ████ 4/4", "/ 1m00s", "[/nope] 漢", "more running"):
        assert fact in frame
    assert frame.endswith("lane-122: pool pool-2 is full")


def test_the_record_tells_why_each_job_waits(tmp_path):
    def lane(name, pool="docker", amount=1, stage="main", needs=()):
        return Job(name, ((pool, amount),), 1, stage, needs)

    builds = [
        Job("image:x", (), 1, kind="image"),
        Job("package:broken", (), 1, kind="package"),
        Job("image:dropped", (), 1, needs=("package:broken",), kind="image"),
    ]
    lanes = [
        *(lane(name, "npm") for name in ("first", "second")),
        lane("user", needs=("image:x",)),
        lane("wide", amount=3),
        *map(lane, ("runs", "small")),
        *(lane(stage, stage=stage) for stage in ("tail", "final")),
    ]
    story = Story(tmp_path, [job.name for job in lanes], jobs=builds + lanes, limits={"docker": 3, "npm": 1})
    waiting = WaitingJobs(story.record)
    story.display = SimpleNamespace(show=waiting.apply)
    story.build("package:broken", "failed")
    for name in ("image:x", "first", "runs"):
        story.take_pools(name)
    assert waiting.first(9) == [
        ("second", "pool npm is full"),
        ("user", "needs image:x"),
        ("wide", "pool docker has 2 of the 3 it takes"),
        ("small", "room is kept for an earlier job"),
        ("tail", "stage tail"),
        ("final", "stage final"),
    ]
    story.attempt("first")
    story.free_pools("first")
    assert waiting.first(1) == [("second", "about to start")]


def test_a_lane_in_its_backoff_waits_for_no_pool(tmp_path, capfd):
    story = Story(tmp_path, ["a"])
    display = watch(story)
    story.attempt("a", "failed", again_in=600)
    display.tick()
    display.close(None)
    assert "next      a: tries again in " in capfd.readouterr().err


def test_time_left_follows_the_busiest_pool_and_then_the_last_lane(tmp_path):
    forecast = TimeLeft(Story(tmp_path, list("abcd")).record.start)
    assert forecast.seconds_left({}, halted=False) == 120
    forecast.remove("a")
    forecast.remove("b")
    assert forecast.seconds_left({"a": 20, "b": 20}, halted=False) == 100
    assert forecast.seconds_left({"a": 20, "b": 90}, halted=True) == 40


def test_cancelled_lanes_share_one_closing_line(tmp_path, capfd):
    story = Story(tmp_path, ["a", "b", "c"])
    display = watch(story)
    story.start("a")
    story.start("b")
    display.close(story.finish(status="interrupted", reason="SIGINT"))
    assert "  cancelled (SIGINT): a, b\n  not run (SIGINT): c\n" in capfd.readouterr().err


def test_a_pass_with_leftovers_says_so_in_its_verdict(tmp_path, capfd):
    story = Story(tmp_path, ["a"])
    story.attempt("a")
    watch(story).close(story.finish(leftovers=["container 1234"]))
    assert "Run passed in 10s: 1 passed; 1 leftover to remove" in capfd.readouterr().err
