"""Runs async code on a clock that starts at 0, and jumps ahead whenever all tasks wait."""

import asyncio
import selectors

import anyio


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert self.now < 86400, "the tasks would wait for ever"
        self.now += 86400 if timeout is None else timeout
        return super().select(0)


def run_in_virtual_time(work):
    """The work may not wait for threads or real I/O."""

    def new_loop():
        loop = asyncio.SelectorEventLoop(selector := _JumpingSelector())
        loop.time = lambda: selector.now
        return loop

    return anyio.run(work, backend_options={"loop_factory": new_loop})
