"""The connection to the engine: requests in threads, with passing faults retried."""

import http.client
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
import urllib3
from docker.errors import APIError, DockerException
from docker.transport import UnixHTTPAdapter
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

import docker
from dockerlanes.engine.endpoint import find_endpoint
from dockerlanes.errors import EngineError, EngineLostError, InputError

Json = dict[str, Any]
_Result = TypeVar("_Result")

_NEWEST_API = (1, 51)
_SERVER_ERROR_TRIES = 4
# How long an engine that was there may stay away, as it does while it restarts.
_OUTAGE_SECONDS = 8.0
_IMPATIENT_SECONDS = 5.0
BROKEN_CONNECTION = (OSError, urllib3.exceptions.HTTPError, http.client.HTTPException)


class RefusedError(EngineError):
    """The engine answered, with an error."""

    def __init__(self, action: str, status: int, explanation: str) -> None:
        super().__init__(f"Docker could not {action}: {explanation}")
        self.status = status
        self.explanation = explanation


class Engine:
    def __init__(self, api: docker.APIClient, address: str, timeout: float) -> None:
        # Its low-level methods carry JSON, which the SDK's stubs type only in part.
        self.api: Any = api
        self.address = address
        self.timeout = timeout
        # A request that creates something got no answer, so it may yet take effect.
        self.unanswered = False
        self._lost = False
        self._impatient = False
        self._waits: set[anyio.CancelScope] = set()
        # Stop requests must never queue behind blocked ones.
        self._threads = anyio.CapacityLimiter(math.inf)

    @classmethod
    async def connect(cls, timeout: float) -> "Engine":
        endpoint = await anyio.to_thread.run_sync(find_endpoint)
        try:
            api = docker.APIClient(version="1.41", max_pool_size=32, **endpoint)
        except DockerException as error:
            raise InputError(f"the Docker settings are not valid: {error}") from error
        # Proxy and CA variables are for the web. They would replace the engine's own certificates.
        api.trust_env = False
        adapter: Any = api.adapters.get("http+docker://")
        if isinstance(adapter, UnixHTTPAdapter):
            # The SDK keeps a pool for each URL, and closes pools that other threads are about to use.
            pool = adapter.get_connection(api.base_url)
            adapter.get_connection = lambda *_: pool  # type: ignore[method-assign]
        engine = cls(api, endpoint.get("base_url", "the local socket"), timeout)
        version = await engine.call("give its version", lambda: api.version(api_version=False), outage=0.5)
        offered, oldest = (
            _parse_version(version.get(key, "1.41")) for key in ("ApiVersion", "MinAPIVersion")
        )
        engine.api._version = ".".join(map(str, max(oldest, min(offered, _NEWEST_API))))
        return engine

    def hurry(self) -> None:
        """From now on a request gets one short try, and so do those under way."""
        self._impatient = True
        for wait in self._waits:
            wait.deadline = anyio.current_time() + _IMPATIENT_SECONDS

    async def call(
        self,
        action: str,
        request: Callable[[], _Result],
        *,
        abandon: bool = True,
        retry: Callable[[RefusedError], bool] = lambda error: error.status >= 500,
        outage: float = _OUTAGE_SECONDS,
    ) -> _Result:
        """`request` must be safe to repeat. One that creates something is not abandoned on cancellation."""
        began = time.monotonic()

        def passing(error: BaseException) -> bool:
            return retry(error) if isinstance(error, RefusedError) else isinstance(error, EngineLostError)

        def enough(state: RetryCallState) -> bool:
            if state.outcome and isinstance(state.outcome.exception(), RefusedError):
                return state.attempt_number >= _SERVER_ERROR_TRIES
            tried_enough = state.attempt_number >= 2 and time.monotonic() - began >= min(outage, self.timeout)
            return self._lost or self._impatient or tried_enough

        async def once() -> _Result:
            short = self._lost or self._impatient
            self.api.timeout = min(self.timeout, _IMPATIENT_SECONDS) if short else self.timeout
            try:
                return await self._in_thread(action, request, shield=not abandon)
            except EngineLostError:
                self.unanswered |= not abandon
                raise

        retrying = AsyncRetrying(
            retry=retry_if_exception(passing),
            stop=enough,
            wait=wait_exponential(multiplier=0.1, max=1),
            sleep=anyio.sleep,
            reraise=True,
        )
        try:
            return await retrying(once)
        except EngineLostError:
            self._lost = True
            raise

    async def call_unless(
        self, statuses: set[int], action: str, request: Callable[[], _Result]
    ) -> _Result | None:
        """None where the engine answers with one of the statuses, such as 404 for what is gone."""
        try:
            return await self.call(action, request)
        except RefusedError as error:
            if error.status in statuses:
                return None
            raise

    async def _in_thread(self, action: str, request: Callable[[], _Result], *, shield: bool) -> _Result:
        await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.CancelScope(shield=shield) as wait:
            self._waits.add(wait)
            try:
                return await anyio.to_thread.run_sync(
                    self._translate, action, request, abandon_on_cancel=True, limiter=self._threads
                )
            finally:
                self._waits.remove(wait)
        raise self._no_answer(action, "there was no time to wait")

    def _no_answer(self, action: str, cause: str) -> EngineLostError:
        return EngineLostError(f"Docker at {self.address} did not answer when asked to {action}: {cause}")

    def _translate(self, action: str, request: Callable[[], _Result]) -> _Result:
        try:
            result = request()
        except APIError as error:
            self._lost = False
            raise RefusedError(action, error.status_code or 500, str(error.explanation).strip()) from error
        except DockerException as error:
            raise EngineError(f"Docker could not {action}: {error}") from error
        except BROKEN_CONNECTION as error:
            raise self._no_answer(action, _root_cause(error)) from error
        self._lost = False
        return result

    def proxy_variables(self) -> dict[str, str]:
        """What `docker run` would give a container from the user's Docker configuration."""
        return dict(self.api._proxy_configs.get_environment())

    async def ping(self) -> None:
        """Any answer will do."""
        with suppress(RefusedError):
            await self.call("answer a ping", self.api.ping)

    async def info(self) -> Json:
        return dict(await self.call("describe itself", self.api.info))


def _parse_version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")))


def _root_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
