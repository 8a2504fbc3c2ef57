"""Fetches a leased payload that the broker sends in chunks."""

import json

import anyio
from anyio.to_thread import run_sync

from dockerlanes.secrets.broker import MAX_PAYLOAD_BYTES, Broker, BrokerError, Json, post_with_retries

_MARKER = "__openclawQaCredentialPayloadChunksV1"
_MAX_CHUNKS = 4096


async def whole_payload(broker: Broker, identity: Json, payload: object) -> Json:
    """Return the payload of a grant, or the one that its chunks add up to."""
    if isinstance(payload, dict) and payload.get(_MARKER) is True:
        count, length = (
            _size(payload, "chunkCount", _MAX_CHUNKS),
            _size(payload, "byteLength", MAX_PAYLOAD_BYTES),
        )
        chunks, received, thread = [], 0, anyio.CapacityLimiter(1)
        for index in range(count):
            body = identity | {"index": index}
            answer = await run_sync(
                post_with_retries, broker, "payload-chunk", body, abandon_on_cancel=True, limiter=thread
            )
            if not isinstance(data := answer.get("data"), str):
                raise _bad(f"lacks the data of chunk {index}")
            if (received := received + len(data)) > length:
                raise _bad("does not have its byteLength")
            chunks.append(data)
        payload = await run_sync(_joined, chunks, length)
    return payload if isinstance(payload, dict) else {}


def _size(payload: Json, key: str, most: int) -> int:
    value = payload.get(key)
    if type(value) is not int or not 1 <= value <= most:
        raise _bad(f"must have a {key} from 1 to {most:,}")
    return value


def _joined(chunks: list[str], length: int) -> object:
    try:
        # A broker in JavaScript may cut between the two halves of a character.
        content = "".join(chunks).encode("utf-16", "surrogatepass").decode("utf-16").encode()
        if len(content) != length:
            raise _bad("does not have its byteLength")
        return json.loads(content)
    except (ValueError, RecursionError):
        raise _bad("is not JSON") from None


def _bad(problem: str) -> BrokerError:
    return BrokerError(f"the chunked payload {problem}", transient=False)
