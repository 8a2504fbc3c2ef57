"""The client for the Docker engine, which wraps the SDK's blocking calls."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
from docker.errors import APIError, DockerException

import docker
from dockerlanes.clients import internals
from dockerlanes.clients.docker.endpoint import find_endpoint
from dockerlanes.clients.retrying import BROKEN_CONNECTION, Result, RetryingClient
from dockerlanes.util.errors import EngineError, InputError, RefusedError

Json = dict[str, Any]

_NEWEST_API = (1, 51)
# How long an engine that was there may stay away, as it does while it restarts.
_OUTAGE_SECONDS = 8.0


class Engine(RetryingClient):
    def __init__(self, api: docker.APIClient, address: str, timeout: float) -> None:
        super().__init__("Docker", address, timeout)
        # Its low-level methods carry JSON, which the SDK's stubs type only in part.
        self.api: Any = api
        self.is_podman = False
        self.platform = ""
        self._first_info: Json | None = None

    @classmethod
    async def connect(cls, timeout: float) -> "Engine":
        address, tls = await anyio.to_thread.run_sync(find_endpoint)
        try:
            api = docker.APIClient(address, version="1.41", max_pool_size=32, tls=bool(tls))
        except DockerException as error:
            raise InputError(f"the Docker settings are not valid: {error}") from error
        # Proxy and CA variables are for the web. They would replace the engine's own certificates.
        api.trust_env = False
        internals.use_one_docker_pool(api)
        if tls:
            internals.use_docker_tls(api, tls)
        engine = cls(api, address or "the local socket", timeout)
        version = await engine.call("give its version", lambda: api.version(api_version=False), outage=0.5)
        engine.is_podman = any(each["Name"] == "Podman Engine" for each in version.get("Components") or ())
        engine.platform = f"{version.get('Os')}/{version.get('Arch')}"
        offered, oldest = (
            tuple(map(int, version.get(key, "1.41").split("."))) for key in ("ApiVersion", "MinAPIVersion")
        )
        internals.set_docker_api_version(api, ".".join(map(str, max(oldest, min(offered, _NEWEST_API)))))
        return engine

    async def call(
        self,
        action: str,
        request: Callable[[], Result],
        *,
        abandon: bool = True,
        retry: Callable[[RefusedError], bool] = lambda error: error.status >= 500,
        outage: float = _OUTAGE_SECONDS,
    ) -> Result:
        """Run a request that is safe to repeat. One that creates something must not be abandoned."""

        def with_our_errors() -> Result:
            self.api.timeout = self.request_timeout
            try:
                return request()
            except APIError as error:
                explanation = str(error.explanation).strip()
                raise RefusedError("Docker", action, error.status_code or 500, explanation) from error
            except DockerException as error:
                raise EngineError(f"Docker could not {action}: {error}") from error
            except BROKEN_CONNECTION as error:
                raise self.no_answer(action, error) from error

        return await self._retry(action, with_our_errors, retry, abandon=abandon, outage=outage)

    async def call_unless(
        self, statuses: set[int], action: str, request: Callable[[], Result]
    ) -> Result | None:
        """Run a request, and return None for one of these statuses, such as 404 for what is gone."""
        try:
            return await self.call(action, request)
        except RefusedError as error:
            if error.status in statuses:
                return None
            raise

    def proxy_variables(self) -> dict[str, str]:
        """Return what `docker run` would give a container from the user's Docker configuration."""
        return internals.docker_proxy_variables(self.api)

    async def ping(self) -> None:
        """Raise unless the engine answers, even with an error."""
        with suppress(RefusedError):
            await self.call("answer a ping", self.api.ping)

    async def info(self) -> Json:
        return dict(await self.call("describe itself", self.api.info))

    async def first_info(self) -> Json:
        """Return `info` for the facts that do not change, asking the engine only once."""
        self._first_info = self._first_info or await self.info()
        return self._first_info
