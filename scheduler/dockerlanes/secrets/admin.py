"""A maintainer's requests to a credential broker. Nothing that they return or raise holds a payload."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from dockerlanes.model.results import StoredModel
from dockerlanes.registry.models import Lease
from dockerlanes.secrets.broker import MAX_PAYLOAD_BYTES, Broker, BrokerError, Json, check_url, post
from dockerlanes.secrets.masking.masker import MASK, Masker
from dockerlanes.util.errors import DockerlanesError, InputError
from dockerlanes.util.text import one_line, size

_SHORTEST_FRAGMENT = 4


class Holder(StoredModel):
    owner_id: str
    actor_role: str | None = None
    acquired_at_ms: int | None = None
    heartbeat_at_ms: int | None = None
    expires_at_ms: int | None = None


class Credential(StoredModel):
    """What may be shown of a credential. Its payload, a lease's token and any unknown key are dropped."""

    credential_id: str
    kind: str | None = None
    status: str | None = None
    note: str | None = None
    created_at_ms: int | None = None
    updated_at_ms: int | None = None
    last_leased_at_ms: int | None = None
    lease: Holder | None = None


class Added(StoredModel):
    credential: Credential


class Listed(StoredModel):
    credentials: list[Credential]
    count: int | None = None


class Removed(StoredModel):
    changed: bool
    credential: Credential


_Answer = TypeVar("_Answer", Added, Listed, Removed)


class RequestRefusedError(DockerlanesError):
    """The broker understood a request and did not carry it out."""

    exit_code = 1


def maintainer_broker(lease: Lease, environ: Mapping[str, str], role: str) -> Broker:
    """Describe the broker with a maintainer's token. `role` is the one that `token-env` has here."""
    if not lease.admin_token_env and role != "maintainer":
        raise InputError(
            f"{lease.token_env} is the token of the role {role}; "
            "name the variable of a maintainer's token in the lease's `admin-token-env`"
        )
    variable = lease.admin_token_env or lease.token_env
    url, token, own = (environ.get(name, "").strip() for name in (lease.url_env, variable, lease.token_env))
    if not url or not token:
        raise InputError(f"{variable if url else lease.url_env} is not set")
    if token == own and role != "maintainer":
        raise InputError(f"{variable} holds the token of the role {role}, and not a maintainer's")
    try:
        check_url(url)
    except ValueError as problem:
        raise InputError(f"{lease.url_env}: {problem}") from None
    return Broker(url, token, lease.kind, {}, lease.path, request_timeout=lease.request_timeout)


def read_payload(path: Path) -> Json:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_PAYLOAD_BYTES + 1)
        if len(content) > MAX_PAYLOAD_BYTES:
            raise InputError(f"{path} is larger than {size(MAX_PAYLOAD_BYTES)}")
        payload = json.loads(content)
        json.dumps(payload, allow_nan=False)
    except OSError as error:
        # What was given may be the payload itself.
        raise InputError(f"cannot read the file of --payload-file: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        place = (
            f": line {error.lineno}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise InputError(f"{path} is not JSON{place}") from None
    if not isinstance(payload, dict) or not payload:
        raise InputError(f"{path} must hold a JSON object with the credential's fields")
    return payload


def request(broker: Broker, action: str, body: Json, shape: type[_Answer]) -> _Answer:
    """Send it once: a second `add` would add a second credential."""
    given = {key: value for key, value in body.items() if value is not None}
    try:
        return shape.model_validate(post(broker, f"admin/{action}", given))
    except ValidationError:
        message, refused = "the broker answered something that is not in its protocol", False
    except BrokerError as error:
        message, refused = one_line(Masker([broker.token]).text(str(error))), not error.transient
        message = _without(body.get("payload", {}), message)
        if error.code == "LEASE_ACTIVE":
            message += "; a run holds it, so try again when that has ended"
    if refused:
        raise RequestRefusedError(message)
    unsure = "; `credentials list` shows whether it was added" if action == "add" else ""
    raise DockerlanesError(message + unsure)


def _without(payload: Json, message: str) -> str:
    """Hide each word that comes from the payload's values. A broker may quote them, whole or cut short."""
    values = " ".join(_values(payload))
    words = set(re.findall(r"\w+", values))

    def shown(found: re.Match[str]) -> str:
        quoted = found[0] in words or (len(found[0]) >= _SHORTEST_FRAGMENT and found[0] in values)
        return MASK.decode() if quoted else found[0]

    return re.sub(r"\w+", shown, message)


def _values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield from {str(value), json.dumps(value), json.dumps(value, ensure_ascii=False)}
