"""The retry policy of both clients: blocking requests run in threads, and transient errors are retried."""

import http.client
import math
from collections.abc import Callable
from typing import TypeVar

import anyio
import anyio.lowlevel
import urllib3
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from dockerlanes.util.errors import EngineLostError, RefusedError

Result = TypeVar("Result")
BROKEN_CONNECTION = (OSError, urllib3.exceptions.HTTPError, http.client.HTTPException)
SHORT_TIMEOUT_SECONDS = 5.0
_TRIES_IF_REFUSED = 4
_TRIES_IF_UNANSWERED = 2


class RetryingClient:
    def __init__(self, server: str, address: str, timeout: float) -> None:
        self.address = address
        self.timeout = timeout
        self.hurried = False
        # A request that creates something got no answer, so it may yet take effect.
        self.unanswered = False
        # Stop requests must never queue behind blocked ones.
        self.threads = anyio.CapacityLimiter(math.inf)
        self._server = server
        # The server has stayed away for a whole outage, and has not answered since.
        self._lost = False
        self._waits: set[anyio.CancelScope] = set()

    @property
    def request_timeout(self) -> float:
        return min(self.timeout, SHORT_TIMEOUT_SECONDS) if self._lost or self.hurried else self.timeout

    def hurry(self) -> None:
        """Give each request, even one under way, only a short time to be answered, and only once."""
        self.hurried = True
        for wait in self._waits:
            wait.deadline = anyio.current_time() + SHORT_TIMEOUT_SECONDS

    def no_answer(self, action: str, cause: BaseException | str) -> EngineLostError:
        while isinstance(cause, BaseException) and (inner := cause.__cause__ or cause.__context__):
            cause = inner
        reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        return EngineLostError(
            f"{self._server} at {self.address} did not answer when asked to {action}: {reason}"
        )

    async def _retry(
        self,
        action: str,
        request: Callable[[], Result],
        is_transient: Callable[[RefusedError], bool],
        *,
        abandon: bool,
        outage: float,
        overload: float = 0,
    ) -> Result:
        """Repeat a request that raises `EngineLostError` or a transient `RefusedError`.

        The first is tried again for `outage` seconds and the second for `overload` seconds, or else a few times.
        Without `abandon` a cancellation waits for the answer, so that no create lands after the removal.
        """
        failing_since = math.inf

        def may_retry(error: BaseException) -> bool:
            if isinstance(error, RefusedError):
                return is_transient(error)
            return isinstance(error, EngineLostError) and not (self._lost or self.hurried)

        def tried_enough(state: RetryCallState) -> bool:
            nonlocal failing_since
            failing_since = min(failing_since, now := anyio.current_time())
            refused = state.outcome and isinstance(state.outcome.exception(), RefusedError)
            tries, seconds = (_TRIES_IF_REFUSED, overload) if refused else (_TRIES_IF_UNANSWERED, outage)
            return state.attempt_number >= tries and now - failing_since >= min(seconds, self.request_timeout)

        retrying = AsyncRetrying(
            retry=retry_if_exception(may_retry),
            stop=tried_enough,
            wait=wait_exponential(multiplier=0.1, max=1),
            sleep=anyio.sleep,
            reraise=True,
        )
        try:
            return await retrying(self._try_once, action, request, abandon)
        except EngineLostError:
            self._lost = True
            raise

    async def _try_once(self, action: str, request: Callable[[], Result], abandon: bool) -> Result:
        await anyio.lowlevel.checkpoint_if_cancelled()
        try:
            with anyio.CancelScope(shield=not abandon) as wait:
                self._waits.add(wait)
                result = await anyio.to_thread.run_sync(request, abandon_on_cancel=True, limiter=self.threads)
                self._lost = False
                return result
            raise self.no_answer(action, "there was no time to wait")
        except RefusedError:
            self._lost = False
            raise
        except EngineLostError:
            self.unanswered |= not abandon
            raise
        finally:
            self._waits.discard(wait)
