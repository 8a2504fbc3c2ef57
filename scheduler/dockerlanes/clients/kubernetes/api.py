"""The client for the Kubernetes API server: requests, streams and websockets, in plain JSON."""

import json
import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import anyio
import urllib3

from dockerlanes.clients import internals
from dockerlanes.clients.retrying import BROKEN_CONNECTION, Result, RetryingClient
from dockerlanes.util.errors import InputError, RefusedError

try:
    from websocket import WebSocket, WebSocketBadStatusException, WebSocketException

    from kubernetes import client, config
except ImportError as missing:
    raise InputError(
        "the runner kubernetes needs the optional extra: pip install 'dockerlanes[kubernetes]'"
    ) from missing

Json = dict[str, Any]
Query = Mapping[str, object]

_BROKEN = (*BROKEN_CONNECTION, WebSocketException)
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_FIRST_ANSWER_SECONDS = 3.0
# An API server that has just started refuses everybody until it has read the roles.
_WARM_UP_SECONDS = 20.0
_IDLE_CONNECTIONS = 64
_READ_SIZE = 1 << 18


def refusal(action: str, status: int, body: bytes) -> RefusedError:
    explanation, reason = body.decode(errors="replace").strip(), ""
    with suppress(ValueError, KeyError, TypeError):
        answer = json.loads(body)
        explanation, reason = answer["message"], answer["reason"]
    return RefusedError("the cluster", action, status, explanation, reason)


@dataclass(frozen=True)
class ClusterLocation:
    """What it takes to find the same namespace again from another process. No kubeconfig means inside a pod."""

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


def _load(kubeconfig: str | None, context: str | None, namespace: str | None) -> tuple[Any, ClusterLocation]:
    configuration = client.Configuration()
    configuration.retries = False
    configuration.connection_pool_maxsize = _IDLE_CONNECTIONS
    try:
        if not kubeconfig:
            config.load_incluster_config(configuration)
            return configuration, ClusterLocation(None, None, namespace or _OWN_NAMESPACE.read_text().strip())
        chosen = internals.load_kubeconfig(configuration, kubeconfig, context)
    except config.ConfigException as error:
        raise InputError(f"the Kubernetes settings are not valid: {error}") from error
    except Exception as error:
        # The YAML parser would quote the line, which may hold a token.
        raise InputError(f"cannot read {kubeconfig} as a kubeconfig ({type(error).__name__})") from error
    namespace = namespace or chosen["context"].get("namespace") or "default"
    return configuration, ClusterLocation(kubeconfig, chosen["name"], namespace)


class Api(RetryingClient):
    """Passes plain JSON: the client's generated models differ by version and cost more than the requests."""

    def __init__(self, configuration: Any, place: ClusterLocation, timeout: float) -> None:
        super().__init__("the cluster", configuration.host, timeout)
        self.place = place
        self.core = f"/api/v1/namespaces/{place.namespace}"
        self.jobs = f"/apis/batch/v1/namespaces/{place.namespace}/jobs"
        self._configuration = configuration
        try:
            self._pool: urllib3.PoolManager = internals.kubernetes_pool(configuration)
        except OSError as error:
            raise InputError(f"cannot use the cluster's certificates: {error}") from error
        self._refreshing = threading.Lock()
        self._answered = False
        self._last_outage = -math.inf

    @classmethod
    async def connect(cls, context: str | None, namespace: str | None, timeout: float) -> "Api":
        return cls(*await anyio.to_thread.run_sync(_load, find_kubeconfig(), context, namespace), timeout)

    @classmethod
    async def return_to(cls, place: ClusterLocation, timeout: float) -> "Api":
        loaded = await anyio.to_thread.run_sync(_load, place.kubeconfig, place.context, place.namespace)
        return cls(*loaded, timeout)

    def hurry(self) -> None:
        """Shorten only new requests: one under way may be bringing a lane's artifacts."""
        self.hurried = True

    async def send(
        self, action: str, method: str, path: str, query: Query | None = None, body: Json | None = None
    ) -> Json:
        """Send a request and return its answer. A POST is not abandoned on cancellation."""

        def request() -> Json:
            return dict(json.loads(self._open(action, method, path, query, body).data))

        return await self.call(action, request, abandon=method != "POST")

    async def find(self, action: str, method: str, path: str, query: Query | None = None) -> Json | None:
        """Send a request, and return None for what is not there."""
        try:
            return await self.send(action, method, path, query)
        except RefusedError as error:
            if error.status == 404:
                return None
            raise

    async def stream(
        self, action: str, path: str, query: Query, sink: Callable[[bytes], None], early: Sequence[int] = ()
    ) -> bool:
        """Feed a response to `sink` in a thread, and tell whether it came whole. Retry the `early` statuses."""
        response = await self.call(action, lambda: self._open(action, "GET", path, query), early=early)
        feeding, wanted = threading.Lock(), True

        def copy() -> bool:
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
            return await anyio.to_thread.run_sync(copy, abandon_on_cancel=True, limiter=self.threads)
        finally:
            with feeding:
                wanted = False
            # A thread cannot be cancelled, but it ends when its socket does.
            with suppress(OSError, ValueError, RuntimeError):
                response.shutdown()

    def websocket(self, action: str, path: str, query: Query) -> WebSocket:
        """Open a websocket. It blocks, so use it in a request given to `call`."""
        url = f"ws{self.address.removeprefix('http')}{path}?{urlencode(query, doseq=True)}"
        headers = self._credentials() | {"sec-websocket-protocol": "v4.channel.k8s.io"}
        opened: Future[WebSocket] = Future()

        def connect() -> None:
            try:
                opened.set_result(internals.kubernetes_websocket(self._configuration, url, headers))
            except Exception as error:
                opened.set_exception(error)

        # The client sets no limit on the handshake.
        threading.Thread(target=connect, daemon=True).start()
        try:
            socket = opened.result(self.request_timeout)
        except WebSocketBadStatusException as error:
            raise refusal(action, error.status_code, error.resp_body or b"") from error
        socket.settimeout(self.timeout)
        return socket

    async def call(
        self,
        action: str,
        request: Callable[[], Result],
        *,
        abandon: bool = True,
        early: Sequence[int] = (),
        retry_refusals: bool = True,
    ) -> Result:
        """Run a request that is safe to repeat. A refusal is retried only if it is transient."""

        def is_transient(error: RefusedError) -> bool:
            if error.status in (401, 403):
                warming_up = time.monotonic() - self._last_outage < _WARM_UP_SECONDS
                return warming_up and "quota" not in error.explanation
            return error.status >= 500 or error.status in (429, *early) or error.reason == "Conflict"

        def with_our_errors() -> Result:
            try:
                result = request()
            except _BROKEN as error:
                self._last_outage = time.monotonic()
                raise self.no_answer(action, error) from error
            self._answered = True
            return result

        seconds = self.timeout if self._answered else _FIRST_ANSWER_SECONDS
        retry = is_transient if retry_refusals else lambda _: False
        return await self._retry(
            action, with_our_errors, retry, abandon=abandon, outage=seconds, overload=seconds
        )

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
            timeout=self.request_timeout,
            preload_content=False,
        )
        if response.status >= 300:
            raise refusal(action, response.status, response.data)
        return response
