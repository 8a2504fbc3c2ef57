import subprocess
import time
from types import SimpleNamespace

import anyio
import pytest

from dockerlanes.backends.activity import Activity
from dockerlanes.backends.host.processes import HostProcess
from dockerlanes.backends.protocol import Exit
from dockerlanes.util.concurrency import Trigger


class HoldsUpTheLoop:
    """A process that has exited 0 by the time that the event loop runs again."""

    def __init__(self, seconds, noticed_at_once):
        self.seconds = seconds
        self.noticed_at_once = noticed_at_once
        self.held_up = False

    async def wait(self):
        if not self.held_up:
            self.held_up = True
            time.sleep(0.1)
        if not self.noticed_at_once:
            await anyio.sleep(0.001)
        return Exit(0, seconds=self.seconds)


@pytest.mark.parametrize("noticed_at_once", [True, False])
@pytest.mark.parametrize(
    ("seconds", "outcome"), [(0.005, "passed"), (0.05, "timed-out"), (None, "timed-out")]
)
def test_an_exit_that_is_noticed_late_is_judged_by_how_long_it_ran(seconds, outcome, noticed_at_once):
    run = SimpleNamespace(
        serials=iter([1]), run_lock=SimpleNamespace(token="t"), labels={}, abandoned=Trigger()
    )
    activity = Activity(run, SimpleNamespace(last_write=0))
    assert anyio.run(activity.supervise, HoldsUpTheLoop(seconds, noticed_at_once), 0.01).outcome == outcome


def test_a_host_process_is_measured_while_the_loop_is_held_up():
    async def hold_up():
        process = HostProcess(subprocess.Popen(["sleep", "0.05"]), 1, lambda: None)
        while process._seconds is None:
            time.sleep(0.01)
        assert not process._ended.is_set()
        assert (await process.wait()).seconds == process._seconds

    anyio.run(hold_up)
