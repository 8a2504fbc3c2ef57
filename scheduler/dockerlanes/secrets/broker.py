"""A blocking client for the credential broker, and the files from which a watchdog releases leases."""

import ipaddress
import json
import math
import os
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from dockerlanes.registry.models import Lease
from dockerlanes.util.errors import DockerlanesError
from dockerlanes.util.machine import in_ci

Json = dict[str, Any]

MAX_PAYLOAD_BYTES = 64 * 1024**2
_TRIES = 3
_RELEASE_TIMEOUT = 5.0
_ORPHAN_TIMEOUT = 1.5


@dataclass(frozen=True)
class Broker:
    url: str = field(repr=False)
    token: str = field(repr=False)
    kind: str
    # Variable name, and the payload field that gives its value.
    fields: Mapping[str, str]
    path: str = "/qa-credentials/v1"
    ttl: float = 1200.0
    heartbeat: float = 30.0
    acquire_timeout: float = 90.0
    request_timeout: float = 15.0
    role: str = "maintainer"

    @property
    def endpoint(self) -> str:
        return f"{self.url.strip().rstrip('/')}/{self.path.strip('/')}".rstrip("/")


class BrokerError(DockerlanesError):
    """A request failed. The message may quote the broker, so mask it before showing it."""

    def __init__(self, message: str, *, transient: bool, answer: Json | None = None) -> None:
        super().__init__(message)
        self.transient = transient
        self.code = (answer or {}).get("code")
        self.exhausted = self.code in ("POOL_EXHAUSTED", "NO_CREDENTIAL_AVAILABLE")
        self.retry_after = seconds(answer or {}, "retryAfterMs")


def role_of(lease: Lease, environ: Mapping[str, str]) -> str:
    return lease.role or ("ci" if in_ci(environ) else "maintainer")


def seconds(answer: Json, key: str) -> float | None:
    """Convert a duration that the broker gave in milliseconds. Return None if it is not usable."""
    value = answer.get(key)
    return min(value, 10**12) / 1000 if isinstance(value, int | float) and 0 < value < math.inf else None


def check_url(url: str) -> None:
    """Raise ValueError unless a secret may be sent there. No message quotes the URL, which may hold one."""
    try:
        parts = urlsplit(url.strip())
        # URL parsers disagree on which host a backslash leaves.
        valid = parts.scheme in ("http", "https") and parts.port != 0 and "\\" not in url
    except ValueError:
        valid = False
    if not valid or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("the broker's URL must have the form https://HOST[:PORT][/PATH]")
    if parts.scheme == "http" and not _is_loopback(parts.hostname):
        raise ValueError("the broker's URL must use https; plain http is only for a loopback address")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def post(broker: Broker, action: str, body: Json) -> Json:
    import requests

    def bearer(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {broker.token.strip()}"
        return request

    host = urlsplit(broker.endpoint).hostname or ""
    try:
        response = requests.post(
            f"{broker.endpoint}/{action}",
            json=body,
            # A plain header would be overridden by ~/.netrc.
            auth=bearer,
            timeout=broker.request_timeout,
            allow_redirects=False,
            proxies={"no_proxy": host} if _is_loopback(host) else None,
        )
    except (OSError, ValueError) as error:
        # The library's own messages quote the URL and the headers.
        raise BrokerError(f"the request to {host} failed ({type(error).__name__})", transient=True) from None
    return _parse_answer(response.status_code, response.content)


def _parse_answer(status: int, content: bytes) -> Json:
    try:
        answer = json.loads(content) if content.strip() else {"status": "ok"}
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        answer = {}
    success = 200 <= status < 300
    if success and answer.get("status") == "ok":
        return answer
    busy = status >= 500 or status in (408, 429)
    if answer.get("status") == "error":
        message = ": ".join(str(answer[key]) for key in ("code", "message") if answer.get(key))
        raise BrokerError(f"the broker answered {message or 'with an error'}", transient=busy, answer=answer)
    problem = "something that is not in its protocol" if success else f"HTTP {status}"
    raise BrokerError(f"the broker answered {problem}", transient=busy or success)


def post_with_retries(broker: Broker, action: str, body: Json) -> Json:
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, BrokerError) and error.transient),
        stop=tenacity.stop_after_attempt(_TRIES),
        wait=tenacity.wait_exponential(multiplier=0.1),
        reraise=True,
    )(post, broker, action, body)


def release(broker: Broker, identity: Json) -> None:
    broker = replace(broker, request_timeout=min(broker.request_timeout, _RELEASE_TIMEOUT))
    post_with_retries(broker, "release", identity)


def record(folder: Path, broker: Broker, identity: Json) -> Path:
    """Write all that it takes to release a lease to a file that only its owner can read."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=folder, suffix=".lease")
    with os.fdopen(descriptor, "w") as file:
        json.dump({"broker": asdict(replace(broker, fields={})), "claim": identity}, file)
    return Path(name)


def release_orphans(folder: Path) -> None:
    """Release what a dead scheduler held. A lease that cannot be released is left to expire."""
    with ThreadPoolExecutor(64) as threads:
        list(threads.map(_release_orphan, folder.glob("*.lease")))


def _release_orphan(entry: Path) -> None:
    # The scheduler may have died while it wrote the entry.
    with suppress(OSError, ValueError, BrokerError):
        lease = json.loads(entry.read_bytes())
        release(replace(Broker(**lease["broker"]), request_timeout=_ORPHAN_TIMEOUT), lease["claim"])
    entry.unlink(missing_ok=True)
