"""The credential broker's protocol, and the ledger from which a watchdog releases leases. Calls block."""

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

from dockerlanes.errors import DockerlanesError

Json = dict[str, Any]

_RELEASE_TRIES = 3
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
    """Its message may quote the broker, so mask it before showing it."""

    def __init__(self, message: str, *, passing: bool, answer: Json | None = None) -> None:
        super().__init__(message)
        self.passing = passing
        self.exhausted = (answer or {}).get("code") in ("POOL_EXHAUSTED", "NO_CREDENTIAL_AVAILABLE")
        self.retry_after = seconds(answer or {}, "retryAfterMs")


def seconds(answer: Json, key: str) -> float | None:
    """A duration that the broker gave in milliseconds, if it is a usable one."""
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
        raise BrokerError(f"the request to {host} failed ({type(error).__name__})", passing=True) from None
    return _read(response.status_code, response.content)


def _read(status: int, content: bytes) -> Json:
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
        said = ": ".join(str(answer[key]) for key in ("code", "message") if answer.get(key))
        raise BrokerError(f"the broker answered {said or 'with an error'}", passing=busy, answer=answer)
    problem = "something that is not in its protocol" if success else f"HTTP {status}"
    raise BrokerError(f"the broker answered {problem}", passing=busy or success)


def release(broker: Broker, claim: Json) -> None:
    import tenacity

    tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, BrokerError) and error.passing),
        stop=tenacity.stop_after_attempt(_RELEASE_TRIES),
        wait=tenacity.wait_exponential(multiplier=0.1),
        reraise=True,
    )(post, replace(broker, request_timeout=min(broker.request_timeout, _RELEASE_TIMEOUT)), "release", claim)


def record(ledger: Path, broker: Broker, claim: Json) -> Path:
    """Write down all that it takes to release a lease, for its owner's eyes only."""
    ledger.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=ledger, suffix=".lease")
    with os.fdopen(descriptor, "w") as file:
        json.dump({"broker": asdict(replace(broker, fields={})), "claim": claim}, file)
    return Path(name)


def release_orphans(ledger: Path) -> None:
    """Release what a dead scheduler held. A lease that cannot be released is left to expire."""
    with ThreadPoolExecutor(64) as threads:
        list(threads.map(_release_orphan, ledger.glob("*.lease")))


def _release_orphan(entry: Path) -> None:
    # The scheduler may have died while it wrote the entry.
    with suppress(OSError, ValueError, BrokerError):
        lease = json.loads(entry.read_bytes())
        release(replace(Broker(**lease["broker"]), request_timeout=_ORPHAN_TIMEOUT), lease["claim"])
    entry.unlink(missing_ok=True)
