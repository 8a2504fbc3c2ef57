"""Readiness checks: a pattern in the service's log, a command, or a probe of a port."""

import codecs
import math
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import anyio

from dockerlanes.registry.lanes import Ready
from dockerlanes.util import user_patterns
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import DockerlanesError, SetupError

PROBE = "/.dockerlanes-probe"
_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.5
# Starting a command in a container costs more than most checks do, so a shell there makes several tries.
_REPEAT = 'for _ in 1 2 3 4 5 6 7 8 9 10 11 12; do sh -c "$0" && exit; sleep "$1" 2>/dev/null || break; done; exit 1'
# The words of runc and of crun.
_NO_SHELL = re.compile(rb'exec: \\?"sh\\?": executable file not found|executable file `sh` not found')
_QUOTED_BYTES = 1 << 16
# A health check's timeout is for its command, and not for our requests that start it.
_REQUEST_SECONDS = 0.5
_OVERLAP_SECONDS = 2.0
# Docker's defaults, in its nanoseconds.
_HEALTH_DEFAULTS = {"Interval": 30e9, "Timeout": 30e9, "StartPeriod": 0, "Retries": 3}


def probe_for(architecture: str) -> Path:
    """Find the static program that waits for a port or a URL, so that the image needs no tools of its own."""
    probe = Path(__file__).with_name("probes") / architecture
    if not probe.is_file():
        raise SetupError(f"`port` and `http` cannot probe an image for {architecture}; use `run` or `log`")
    return probe


def probe_command(probe: str, address: str, target: tuple[int, str | None]) -> list[str]:
    port, path = target
    return [probe, address, str(port), *filter(None, [path])]


class Check:
    """A service's readiness check: the one in `ready`, or else its image's health check."""

    def __init__(self, ready: Ready, image_config: Mapping[str, Any], max_log_size: int) -> None:
        self._words = [] if isinstance(ready.run, str) else list(ready.run or ())
        self._pause = _PAUSE_SECONDS
        self.timeout = ready.timeout
        self._ready = ready
        self._try_timeout = math.inf
        self._max_log_size = max_log_size
        self._unread: deque[bytes] | None = deque() if ready.log else None
        self._check_output = b""
        if not (ready.run or ready.log or ready.target):
            self._use_health_check(image_config)

    @property
    def command(self) -> list[str]:
        """Return what to run in the service until it exits 0."""
        if isinstance(self._ready.run, str):
            return ["sh", "-c", _REPEAT, self._ready.run, f"{2 * self._pause:.2f}"]
        return self._words

    def _use_health_check(self, image_config: Mapping[str, Any]) -> None:
        # A value of 0 stands for the default.
        given = {key: value for key, value in (image_config.get("Healthcheck") or {}).items() if value}
        health = _HEALTH_DEFAULTS | given
        kind, *words = given.get("Test", ["NONE"])
        shell = image_config.get("Shell") or ["/bin/sh", "-c"]
        self._words = {"CMD": words, "CMD-SHELL": [*shell, *words]}.get(kind, [])
        self._try_timeout = health["Timeout"] / 1e9
        if "timeout" not in self._ready.model_fields_set:
            # The longest that Docker would take to call it unhealthy.
            longest = health["StartPeriod"] + health["Retries"] * (health["Interval"] + health["Timeout"])
            self.timeout = max(self.timeout, longest / 1e9)

    def add_service_output(self, chunk: bytes) -> None:
        """Take the service's output, from any thread."""
        if (unread := self._unread) is not None:
            unread.append(chunk)

    def add_check_output(self, chunk: bytes) -> None:
        """Take the check's own output, from any thread."""
        self._check_output = (self._check_output + chunk)[-_QUOTED_BYTES:]

    def timeout_message(self, mask: Callable[[str], str]) -> str:
        """Say that the service was not ready in time, with the check's last line."""
        last_line = mask(self._check_output.decode(errors="replace")).strip().splitlines()[-1:]
        return ": ".join([f"was not ready within {format_duration(self.timeout)}", *last_line])

    def _require_shell(self) -> None:
        """Raise SetupError if a try found no shell for `ready.run`, since waiting will not bring one."""
        if isinstance(self._ready.run, str) and _NO_SHELL.search(self._check_output):
            raise SetupError(
                "its image has no sh; write `ready.run` as a list, or use `port`, `http` or `log`"
            )

    async def until_logged(self) -> None:
        """Wait until all output so far, without its escapes, matches `ready.log`."""
        pattern, unread = self._ready.log, self._unread
        assert pattern
        assert unread is not None
        decoder, lines, unfinished = codecs.getincrementaldecoder("utf-8")("replace"), "", ""

        def read() -> str:
            nonlocal lines, unfinished
            fresh = decoder.decode(b"".join(unread.popleft() for _ in range(len(unread))))
            # A chunk can end within an escape, so only whole lines are cleaned for good.
            whole, newline, unfinished = (unfinished + fresh)[-self._max_log_size :].rpartition("\n")
            lines = (lines + user_patterns.as_shown(whole + newline))[-self._max_log_size :]
            return lines + user_patterns.as_shown(unfinished)

        try:
            while True:
                began = anyio.current_time()
                if unread:
                    if found := await user_patterns.matches([pattern], await anyio.to_thread.run_sync(read)):
                        return
                    if found is None:
                        self.add_check_output(b"`ready.log` took too long to match; simplify it\n")
                        lines = ""
                # A search that took long gets a pause as long.
                await anyio.sleep(max(_PAUSE_SECONDS, anyio.current_time() - began))
        finally:
            self._unread = None

    async def until_passed(self, try_once: Callable[[], Awaitable[bool]]) -> None:
        """Repeat a try until one passes, with no wait for the health check's interval.

        A health check's try is given up at its timeout. `ready.run` has none, and a slow try looks like
        one that hangs: it goes on, and another starts beside it, each time after twice as long.
        """
        began = anyio.current_time()
        problems: list[DockerlanesError] = []
        overlap_after = _OVERLAP_SECONDS if self._ready.run else math.inf

        async def run_try(ended: anyio.Event) -> None:
            with anyio.move_on_after(self._try_timeout + _REQUEST_SECONDS) as limit:
                try:
                    if await try_once():
                        tries.cancel_scope.cancel()
                    else:
                        self._require_shell()
                except DockerlanesError as problem:
                    problems.append(problem)
                    tries.cancel_scope.cancel()
            if limit.cancelled_caught:
                self.add_check_output(
                    f"\nits health check took over {format_duration(self._try_timeout)}\n".encode()
                )
            ended.set()

        async with anyio.create_task_group() as tries:
            while True:
                tries.start_soon(run_try, ended := anyio.Event())
                with anyio.move_on_after(overlap_after):
                    await ended.wait()
                overlap_after *= 1 if ended.is_set() else 2
                # The longer a service takes, the less a quick notice matters and the more the load does.
                waited = anyio.current_time() - began
                self._pause = min(max(_PAUSE_SECONDS, waited / 100), _LONGEST_PAUSE_SECONDS)
                await anyio.sleep(self._pause)
        if problems:
            raise problems[0]
