"""The connection to the API server: requests in threads, with passing faults retried."""

import http.client
import json
import math
import os
import threading
import time
from collections.abc import Callable, Container, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import anyio
import urllib3
from tenacity import AsyncRetrying, retry_if_exception, wait_exponential

from dockerlanes.errors import EngineError, EngineLostError, InputError

try:
    from kubernetes.stream.ws_client import create_websocket
    from websocket import WebSocket, WebSocketBadStatusException, WebSocketException

    from kubernetes import client, config
except ImportError as missing:
    raise InputError(
        "the runner kubernetes needs the optional extra: pip install 'dockerlanes[kubernetes]'"
    ) from missing

Json = dict[str, Any]
Query = Mapping[str, object]
_Result = TypeVar("_Result")

_BROKEN = (OSError, urllib3.exceptions.HTTPError, http.client.HTTPException, WebSocketException)
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_IMPATIENT_SECONDS = 3.0
# An API server that has just started refuses everybody until it has read the roles.
_WARM_UP_SECONDS = 20.0
_IDLE_CONNECTIONS = 64
_READ_SIZE = 1 << 18


class RefusedError(EngineError):
    """The cluster answered, with an error."""

    def __init__(self, action: str, status: int, body: bytes) -> None:
        self.status, self.reason, self.explanation = status, "", body.decode(errors="replace").strip()
        with suppress(ValueError, KeyError, TypeError):
            answer = json.loads(body)
            self.explanation, self.reason = answer["message"], answer["reason"]
        super().__init__(f"the cluster could not {action}: {self.explanation or status}")


@dataclass(frozen=True)
class Place:
    """Enough to find the same namespace again from another process. No kubeconfig means inside a pod."""

    kubeconfig: str | None
    context: str | None
    namespace: str


def find_kubeconfig() -> str | None:
    paths = [
        Path(path).expanduser().absolute()
        for path in (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    ]
    if any(path.is_file() for path in paths):
        return os.pathsep.join(str(path) for path in paths if path.is_file())
    if "KUBERNETES_SERVICE_HOST" in os.environ and not os.environ.get("KUBECONFIG"):
        return None
    raise InputError(f"the runner kubernetes needs a kubeconfig, and there is none at {paths[0]}")


def _load(kubeconfig: str | None, context: str | None, namespace: str | None) -> tuple[Any, Place]:
    configuration = client.Configuration()
    configuration.retries = False
    configuration.connection_pool_maxsize = _IDLE_CONNECTIONS
    try:
        if not kubeconfig:
            config.load_incluster_config(configuration)
            return configuration, Place(None, None, namespace or _OWN_NAMESPACE.read_text().strip())
        merged = config.kube_config.KubeConfigMerger(kubeconfig).config
        loader = config.kube_config.KubeConfigLoader(merged, context, config_base_path=None)
        loader.load_and_set(configuration)
    except config.ConfigException as error:
        raise InputError(f"the Kubernetes settings are not valid: {error}") from error
    except Exception as error:
        # The YAML parser would quote the line, which may hold a token.
        raise InputError(f"cannot read {kubeconfig} as a kubeconfig ({type(error).__name__})") from error
    chosen = loader.current_context
    namespace = namespace or chosen["context"].get("namespace") or "default"
    return configuration, Place(kubeconfig, chosen["name"], namespace)


class Api:
    """It passes plain JSON: the client's generated models differ by version and cost more than the requests."""

    def __init__(self, configuration: Any, place: Place, timeout: float) -> None:
        self.place = place
        self.address: str = configuration.host
        self.timeout = timeout
        self.core = f"/api/v1/namespaces/{place.namespace}"
        self.jobs = f"/apis/batch/v1/namespaces/{place.namespace}/jobs"
        # Stop requests must never queue behind streams.
        self.threads = anyio.CapacityLimiter(math.inf)
        # While it holds, a request gets little time.
        self.hurried: Callable[[], object] = lambda: False
        self._configuration = configuration
        self._pool: urllib3.PoolManager = client.ApiClient(configuration).rest_client.pool_manager
        self._refreshing = threading.Lock()
        self._answered = False
        self._lost = False
        self._last_outage = -math.inf

    @classmethod
    async def connect(cls, context: str | None, namespace: str | None, timeout: float) -> "Api":
        return cls(*await anyio.to_thread.run_sync(_load, find_kubeconfig(), context, namespace), timeout)

    @classmethod
    async def return_to(cls, place: Place, timeout: float) -> "Api":
        loaded = await anyio.to_thread.run_sync(_load, place.kubeconfig, place.context, place.namespace)
        return cls(*loaded, timeout)

    async def send(
        self, action: str, method: str, path: str, query: Query | None = None, body: Json | None = None
    ) -> Json:
        """A POST is not abandoned on cancellation, so that what it creates cannot land after the removal."""

        def request() -> Json:
            return dict(json.loads(self._open(action, method, path, query, body).data))

        return await self.call(action, request, abandon=method != "POST")

    async def find(self, action: str, method: str, path: str, query: Query | None = None) -> Json | None:
        """None for what is not there."""
        try:
            return await self.send(action, method, path, query)
        except RefusedError as error:
            if error.status == 404:
                return None
            raise

    async def stream(
        self, action: str, path: str, query: Query, sink: Callable[[bytes], None], early: Container[int] = ()
    ) -> bool:
        """Feeds a response to `sink`, in a thread. False if it broke. The `early` statuses are waited out."""
        response = await self.call(action, lambda: self._open(action, "GET", path, query), early=early)
        feeding, wanted = threading.Lock(), True

        def pump() -> bool:
            try:
                while chunk := response.read1(_READ_SIZE):
                    with feeding:
                        if not wanted:
                            break
                        sink(chunk)
                return True
            except _BROKEN:
                self._last_outage = time.monotonic()
                return False
            finally:
                response.close()

        try:
            return await anyio.to_thread.run_sync(pump, abandon_on_cancel=True, limiter=self.threads)
        finally:
            with feeding:
                wanted = False
            # A thread cannot be cancelled, but it ends when its socket does.
            with suppress(OSError, ValueError, RuntimeError):
                response.shutdown()

    def websocket(self, action: str, path: str, query: Query) -> WebSocket:
        """For use in `call`."""
        url = f"ws{self.address.removeprefix('http')}{path}?{urlencode(query, doseq=True)}"
        headers = self._credentials() | {"sec-websocket-protocol": "v4.channel.k8s.io"}
        opened: Future[WebSocket] = Future()

        def connect() -> None:
            try:
                opened.set_result(create_websocket(self._configuration, url, headers))
            except Exception as error:
                opened.set_exception(error)

        # The client sets no limit on the handshake.
        threading.Thread(target=connect, daemon=True).start()
        try:
            socket = opened.result(self._patience())
        except WebSocketBadStatusException as error:
            raise RefusedError(action, error.status_code, error.resp_body or b"") from error
        socket.settimeout(self.timeout)
        return socket

    async def call(
        self,
        action: str,
        request: Callable[[], _Result],
        *,
        abandon: bool = True,
        early: Container[int] = (),
        insist: bool = True,
    ) -> _Result:
        """`request` must be safe to repeat. Without `insist` any refusal is final."""
        failing_since = math.inf

        def passing(error: BaseException) -> bool:
            nonlocal failing_since
            now = time.monotonic()
            failing_since = min(failing_since, now)
            if now - failing_since >= self._patience(brief=not self._answered):
                return False
            if not isinstance(error, RefusedError):
                return isinstance(error, EngineLostError) and not self._lost
            if not insist:
                return False
            if error.status in (401, 403):
                return now - self._last_outage < _WARM_UP_SECONDS and "quota" not in error.explanation
            return (
                error.status >= 500
                or error.status == 429
                or error.status in early
                or error.reason == "Conflict"
            )

        async def once() -> _Result:
            return await anyio.to_thread.run_sync(
                self._translate, action, request, abandon_on_cancel=abandon, limiter=self.threads
            )

        retrying = AsyncRetrying(
            retry=retry_if_exception(passing),
            wait=wait_exponential(multiplier=0.1, max=1),
            sleep=anyio.sleep,
            reraise=True,
        )
        try:
            return await retrying(once)
        except EngineLostError:
            self._lost = True
            raise

    def _patience(self, *, brief: bool = False) -> float:
        return (
            min(self.timeout, _IMPATIENT_SECONDS) if brief or self._lost or self.hurried() else self.timeout
        )

    def _translate(self, action: str, request: Callable[[], _Result]) -> _Result:
        try:
            result = request()
        except _BROKEN as error:
            self._last_outage = time.monotonic()
            cause = error.__cause__ or error
            raise EngineLostError(
                f"the cluster at {self.address} did not answer when asked to {action}: "
                f"{getattr(cause, 'strerror', None) or str(cause) or 'timed out'}"
            ) from error
        self._answered, self._lost = True, False
        return result

    def _credentials(self) -> dict[str, str]:
        # This may run the kubeconfig's plugin for a fresh token.
        with self._refreshing:
            settings = self._configuration.auth_settings()
        return {each["key"]: each["value"] for each in settings.values() if each["value"]}

    def _open(
        self, action: str, method: str, path: str, query: Query | None, body: Json | None = None
    ) -> urllib3.BaseHTTPResponse:
        response = self._pool.request(
            method,
            f"{self.address}{path}?{urlencode(query or {})}",
            # TOML's floats arrive as Decimal.
            body=None if body is None else json.dumps(body, default=str),
            headers=self._credentials() | {"Content-Type": "application/json", "User-Agent": "dockerlanes"},
            timeout=self._patience(),
            preload_content=False,
        )
        if response.status >= 300:
            raise RefusedError(action, response.status, response.data)
        return response
