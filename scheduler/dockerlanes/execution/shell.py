"""`shell`: a run of one lane whose command is a shell on the user's terminal."""

import os
import shlex
import signal
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from dockerlanes.execution.request import RunRequest
from dockerlanes.execution.start import execute
from dockerlanes.registry.lanes import Lane
from dockerlanes.util.text import plain

_FOR_EVER = 365 * 86400.0
_BEST_SHELL = "if command -v bash >/dev/null; then exec bash; else exec sh; fi"
# Start-up files could put another `docker` before ours, and what it started would then be left behind.
_HOST_SHELL = "exec bash --norc"


def open_shell(request: RunRequest, name: str, script: str | None = None) -> int:
    """Run what a lane needs, and open a shell in it. Return its exit status, or ours if something else went wrong."""
    plan = request.plan
    lane = plan.registry.lanes[name]
    shell = lane.model_copy(
        update={
            "run": script or _script(lane, request.access.masker.text(lane.command)),
            "timeout": _FOR_EVER,
            "idle_timeout": None,
            "retries": 0,
            "junit": (),
            "artifacts": (),
        }
    )
    changed = {"timings": False, "deadline": None, "stop_grace": min(plan.options.stop_grace, 1)}
    plan = replace(
        plan,
        registry=replace(plan.registry, lanes=plan.registry.lanes | {lane.name: shell}),
        selection=replace(
            plan.selection, lanes=[shell if each.name == name else each for each in plan.selection.lanes]
        ),
        options=plan.options.model_copy(update=changed),
    )
    with _terminal_restored():
        finished = execute(replace(request, plan=plan, interactive=True))
    ended = [each for each in finished.summary.lanes if each.name == name]
    return ended[0].status if finished.exit_code == 1 and ended and ended[0].status else finished.exit_code


def _script(lane: Lane, command: str) -> str:
    shell = _BEST_SHELL if lane.image else _HOST_SHELL
    if not os.isatty(0):
        return shell
    place = "its container" if lane.image else "a shell on the host"
    indented = plain(command).strip().replace("\n", "\n  ")
    welcome = f"This is {lane.name} in {place}; `exit` ends it and cleans up.\nThe lane would now run:\n  {indented}"
    prompt = shlex.quote(f"({lane.name}) $ ")
    return f"printf '%s\\n' {shlex.quote(welcome)} >&2; export PS1={prompt}; {shell}"


@contextmanager
def _terminal_restored() -> Iterator[None]:
    """Restore the terminal, which a killed shell leaves raw and with a dead process group in the foreground."""
    modes = None
    with suppress(termios.error, OSError):
        modes = termios.tcgetattr(0) if os.tcgetpgrp(0) == os.getpgrp() else None
    try:
        yield
    finally:
        if modes:
            # Taking the terminal back from the background would otherwise stop us.
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            with suppress(termios.error, OSError):
                os.tcsetpgrp(0, os.getpgrp())
                termios.tcsetattr(0, termios.TCSANOW, modes)
