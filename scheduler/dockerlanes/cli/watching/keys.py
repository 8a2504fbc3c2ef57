"""Reads single keys from the terminal."""

import os
import sys
import termios
import tty
from collections.abc import Callable
from contextlib import suppress
from signal import SIGCONT

import anyio

_INPUT = 0


def has_keyboard() -> bool:
    """Tell whether input is a terminal of which we are in the foreground."""
    with suppress(OSError):
        return sys.stdin is not None and os.tcgetpgrp(_INPUT) == os.getpgrp()
    return False


async def read_keys(on_key: Callable[[str], None]) -> None:
    """Pass on each key until cancelled, and then restore the terminal. It needs `has_keyboard`."""
    before = termios.tcgetattr(_INPUT)

    async def set_mode_after_pauses() -> None:
        # A shell that stops us with Ctrl-Z sets its own mode.
        with anyio.open_signal_receiver(SIGCONT) as continued:
            async for _ in continued:
                if has_keyboard():
                    tty.setcbreak(_INPUT)

    try:
        tty.setcbreak(_INPUT)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(set_mode_after_pauses)
            with suppress(OSError):
                while True:
                    await anyio.wait_readable(_INPUT)
                    if not (typed := os.read(_INPUT, 1024)):
                        break
                    # More at once is an arrow key's sequence or pasted text.
                    if len(typed) <= 2 and not typed.startswith(b"\x1b"):
                        on_key(chr(typed[0]).lower())
    finally:
        with suppress(termios.error):
            termios.tcsetattr(_INPUT, termios.TCSAFLUSH, before)
