import re

import pytest

from support.project import until
from support.terminal import needs_tmux, terminal

pytestmark = needs_tmux


@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (200, 50)])
def test_the_live_view_fits_through_a_failure_and_ctrl_c_and_leaves_no_trace(project, columns, rows):
    project.registry("""
        [settings]
        parallelism = 25
        order = "declared"
        fail-fast = false
        [lanes.broken]
        run = "until [ -e break ]; do sleep 0.1; done; echo the cause; exit 7"
        [lanes.slow]
        split = 499
        run = "echo working on $LANE_NAME; exec sleep 600"
    """)
    with terminal(project, columns, rows) as screen:
        found = screen.modes()
        screen.start("all")
        frame = screen.shows(" 0/500", "25/25", "working on slow-0", "next slow-24")
        assert "500 lanes" in frame, "the view must leave room for the lines above it"
        assert not re.search(", about|s left|/ 1m00s", frame), "a first run has no times to promise"
        assert ("more running" in frame) == (rows == 24)

        project.write("break")
        frame = screen.shows("1/500 1 failed", "next slow-25")
        assert "rerun: dockerlanes run broken" in frame

        screen.press("C-c")
        screen.shows("status=130")
        history = screen.history()
        assert re.search(r"FAILED +broken in .* exit 7\n +\| the cause", history)
        assert "Run interrupted" in history
        assert not re.search("[█░]|working on", history)
        assert screen.modes() == found


def test_a_host_shell_has_the_terminal_and_ctrl_c_stays_inside_it(project):
    project.registry("""
        [lanes.api]
        run = "./test.sh"
        env = { GREETING = "hello" }
        cleanup = "touch cleaned"
        idle-timeout = "1ms"
    """)
    with terminal(project) as screen:
        found = screen.modes()
        screen.start("shell", "api")
        screen.shows("The lane would now run:", "./test.sh", "(api) $")
        screen.type("""sh -c 'echo "$GREETING-$LANE_NAME"; exec sleep 600'""")
        screen.shows("hello-api")
        screen.press("C-c")
        screen.type("exit 5")
        screen.shows("status=5")
        assert screen.modes() == found

        screen.start("shell", "api")
        until(lambda: screen.screen().rstrip().endswith("(api) $"))
        screen.type("kill $PPID")
        screen.shows("status=143")
        assert screen.modes() == found
    assert (project.root / "cleaned").exists()


def test_a_log_cannot_steer_the_terminal(project):
    project.registry(r"""
        [lanes.wild]
        run = 'printf "\033[?25l\033[?1049hplain words"'
    """)
    project.run("all")
    with terminal(project) as screen:
        found = screen.modes()
        screen.start("logs", "wild")
        screen.shows("plain words\nstatus=0")
        assert screen.modes() == found
