"""`shell`: a run of one lane whose command is a shell on the user's terminal."""

import os
import shlex
import signal
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from dockerlanes.execution.conductor import Request
from dockerlanes.execution.session import execute
from dockerlanes.registry.lanes import Lane
from dockerlanes.runners.attended import Attended
from dockerlanes.text import plain

_FOR_EVER = 365 * 86400.0
_BEST_SHELL = "if command -v bash >/dev/null; then exec bash; else exec sh; fi"
# Start-up files could put another `docker` before ours, and what it started would then be left behind.
_HOST_SHELL = "exec bash --norc"


def visit(request: Request) -> int:
    """The plan has one lane. Returns the shell's exit status, or ours where something else went wrong."""
    plan = request.plan
    (lane,) = plan.selection.lanes
    attended = lane.model_copy(
        update={
            "run": Attended(_script(lane, request.access.masker.text(lane.command))),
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
        registry=replace(plan.registry, lanes=plan.registry.lanes | {lane.name: attended}),
        selection=replace(plan.selection, lanes=[attended]),
        options=plan.options.model_copy(update=changed),
    )
    with _terminal_restored():
        finished = execute(replace(request, plan=plan, visit=True))
    ended = finished.summary.lanes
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
    """A shell that is killed leaves the terminal raw, and its own dead process group in the foreground."""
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
