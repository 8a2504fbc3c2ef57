"""A run's leases: waits for one, keeps it alive with heartbeats, and always releases it."""

import json
import math
import random
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync

from dockerlanes.secrets.broker import Broker, BrokerError, Json, check_url, post, record, release, seconds
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.secrets.payloads import whole_payload
from dockerlanes.util.concurrency import Broadcast
from dockerlanes.util.errors import SetupError

_POLL_SECONDS = 1.0
_MIN_PAUSE = 0.02
_HEARTBEAT_RETRY_SECONDS = 5.0
# A lane is stopped while its lease still has this share of its TTL.
_TTL_MARGIN = 0.1
# Linux starts no program with a longer NAME=VALUE.
_MAX_VARIABLE_BYTES = 128 * 1024 - 1


@dataclass(eq=False)
class _Pool:
    """This run's state for one kind of credential at one broker."""

    # The tasks that hold a lease, once for each lease.
    holders: list[int] = field(default_factory=list)
    polling: anyio.Lock = field(default_factory=anyio.Lock)
    released: Broadcast = field(default_factory=Broadcast)
    # The seconds spent waiting for other runs, in all and up to the last grant. Lanes in the queue share this clock.
    waited: float = 0.0
    waited_at_grant: float = 0.0


@dataclass
class _Refusal:
    """The pool was exhausted. Ask again at `retry_at`, or when `released` is set."""

    retry_at: float
    released: anyio.Event


@dataclass
class _Lease:
    broker: Broker
    # What names the lease in a heartbeat or a release.
    identity: Json = field(repr=False)
    answer: Json = field(repr=False)
    asked_at: float
    lost: bool = False


class Leases:
    def __init__(self, owner_id: str, masker: Masker, records: Path, warn: Callable[[str], None]) -> None:
        self._owner_id = owner_id
        self._masker = masker
        self._records = records
        self._warn = warn
        self._pools: dict[tuple[str, str], _Pool] = {}
        self._waiting: dict[int, _Pool] = {}

    @asynccontextmanager
    async def hold(
        self,
        broker: Broker,
        *,
        while_waiting: Callable[[str], AbstractAsyncContextManager[None]],
        on_lost: Callable[[str], None],
    ) -> AsyncIterator[dict[str, str]]:
        """Yield the variables of a leased credential. Any wait for it is spent inside `while_waiting`."""
        self._masker.add(broker.token)
        try:
            check_url(broker.url)
        except ValueError as error:
            raise self._failure(broker, error) from None
        pool = self._pools.setdefault((broker.endpoint, broker.kind), _Pool())
        async with _unwrapping_task_group() as tasks, AsyncExitStack() as undo:
            lease = await self._acquire(broker, pool)
            if isinstance(lease, _Refusal):
                async with while_waiting(f"waiting for a {broker.kind} lease"):
                    lease = await self._wait(broker, pool, lease)
                    self._maintain(lease, pool, tasks, undo, on_lost)
            else:
                self._maintain(lease, pool, tasks, undo, on_lost)
            variables = await self._variables(lease)
            await anyio.lowlevel.checkpoint_if_cancelled()
            if lease.lost:
                raise self._failure(broker, "it was lost before the lane could start")
            yield variables

    async def _acquire(self, broker: Broker, pool: _Pool) -> _Lease | _Refusal:
        """Request a lease. Cancellation waits for the answer, because a granted lease must be released."""
        owner = {"kind": broker.kind, "ownerId": self._owner_id, "actorRole": broker.role}
        terms = {"leaseTtlMs": _ms(broker.ttl), "heartbeatIntervalMs": _ms(broker.heartbeat)}
        released, asked_at = pool.released.next_event(), anyio.current_time()
        try:
            answer = await run_sync(post, broker, "acquire", owner | terms, limiter=_own_thread())
        except BrokerError as error:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if not error.exhausted:
                raise self._failure(broker, error) from None
            usual = min(_POLL_SECONDS, broker.acquire_timeout / 4) * random.uniform(0.5, 1)
            return _Refusal(anyio.current_time() + max(error.retry_after or usual, _MIN_PAUSE), released)
        names = {key: answer.get(key) for key in ("credentialId", "leaseToken")}
        if any(value in (None, "") for value in names.values()):
            raise self._failure(broker, "the broker's answer lacks credentialId or leaseToken")
        pool.waited_at_grant = pool.waited
        self._masker.add(str(names["leaseToken"]))
        return _Lease(broker, owner | names, answer, asked_at)

    async def _wait(self, broker: Broker, pool: _Pool, refusal: _Refusal) -> _Lease:
        task = anyio.get_current_task().id
        self._waiting[task], joined = pool, pool.waited
        try:
            async with pool.polling:
                return await self._poll(broker, pool, refusal, joined)
        finally:
            del self._waiting[task]

    async def _poll(self, broker: Broker, pool: _Pool, refusal: _Refusal, joined: float) -> _Lease:
        limit = max(joined, pool.waited_at_grant) + broker.acquire_timeout
        while True:
            began, timed = anyio.current_time(), not self._will_release(pool)
            # Wake now and then to check again whether our own lanes hold the leases.
            pause = min(refusal.retry_at - began, _POLL_SECONDS, limit - pool.waited if timed else math.inf)
            with anyio.move_on_after(pause):
                await refusal.released.wait()
            if refusal.released.is_set() or anyio.current_time() >= refusal.retry_at:
                answer = await self._acquire(broker, pool)
                if isinstance(answer, _Lease):
                    return answer
                refusal = answer
            if timed and not self._will_release(pool):
                pool.waited += anyio.current_time() - began
                if pool.waited >= limit:
                    raise self._failure(broker, f"none became free in {broker.acquire_timeout:g}s")

    def _will_release(self, pool: _Pool, visited: tuple[_Pool, ...] = ()) -> bool:
        """Tell whether this run will release a lease. Lanes that wait for each other's leases will not."""
        visited = (*visited, pool)
        return any(
            wanted is None
            or (wanted not in visited and (not wanted.holders or self._will_release(wanted, visited)))
            for wanted in {self._waiting.get(task) for task in pool.holders}
        )

    def _maintain(
        self,
        lease: _Lease,
        pool: _Pool,
        tasks: TaskGroup,
        undo: AsyncExitStack,
        on_lost: Callable[[str], None],
    ) -> None:
        """Start heartbeats and arrange the release. It is synchronous, so that no cancellation comes before that."""
        task = anyio.get_current_task().id
        pool.holders.append(task)
        # A cancelled lane still uses its credential while it stops and cleans up.
        heartbeats = anyio.CancelScope(shield=True)
        entry = None

        @undo.push_async_callback
        async def release_lease() -> None:
            heartbeats.cancel()
            try:
                await self._release(lease)
                if entry:
                    entry.unlink(missing_ok=True)
            finally:
                pool.holders.remove(task)
                pool.released.notify()

        try:
            entry = record(self._records, lease.broker, lease.identity)
        except OSError as error:
            raise self._failure(lease.broker, f"it could not be recorded: {error}") from None
        tasks.start_soon(self._watch, lease, heartbeats, on_lost)

    async def _variables(self, lease: _Lease) -> dict[str, str]:
        try:
            payload = await whole_payload(lease.broker, lease.identity, lease.answer.get("payload"))
        except BrokerError as error:
            raise self._failure(lease.broker, error) from None
        return await run_sync(self._masked_fields, lease, payload, limiter=_own_thread())

    def _masked_fields(self, lease: _Lease, payload: Json) -> dict[str, str]:
        variables = {}
        for variable, name in lease.broker.fields.items():
            value = payload.get(name)
            text = value if isinstance(value, str) else json.dumps(value)
            if value is None or not text.strip() or "\0" in text:
                raise self._failure(lease.broker, f"the payload has no usable field {name!r} for {variable}")
            if len(f"{variable}={text}".encode(errors="replace")) > _MAX_VARIABLE_BYTES:
                raise self._failure(
                    lease.broker, f"the field {name!r} is over 128 KiB, too long for {variable}"
                )
            self._masker.add(text)
            variables[variable] = text
        # Masking megabytes takes minutes, and the fields that no variable gets never leave this process.
        if len(document := json.dumps(payload)) > _MAX_VARIABLE_BYTES:
            document = json.dumps({name: payload[name] for name in lease.broker.fields.values()})
        self._masker.add_document(document.encode())
        return variables

    async def _watch(
        self, lease: _Lease, heartbeats: anyio.CancelScope, on_lost: Callable[[str], None]
    ) -> None:
        with heartbeats:
            reason = await _send_heartbeats(lease)
            if not heartbeats.cancel_called:
                lease.lost = True
                on_lost(self._masked_line(f"lost the {lease.broker.kind} lease: {reason}"))

    async def _release(self, lease: _Lease) -> None:
        try:
            with anyio.CancelScope(shield=True):
                await run_sync(release, lease.broker, lease.identity, limiter=_own_thread())
        except BrokerError as error:
            if not lease.lost:
                self._warn(self._masked_line(f"could not release the {lease.broker.kind} lease: {error}"))

    def _failure(self, broker: Broker, cause: object) -> SetupError:
        return SetupError(self._masked_line(f"no {broker.kind} lease: {cause}"))

    def _masked_line(self, text: str) -> str:
        return " ".join(self._masker.text(text).split())[:300]


async def _send_heartbeats(lease: _Lease) -> str:
    """Send heartbeats until the lease is lost, and return why it was."""
    ttl = seconds(lease.answer, "leaseTtlMs") or lease.broker.ttl
    interval = min(seconds(lease.answer, "heartbeatIntervalMs") or lease.broker.heartbeat, ttl / 3)
    body = lease.identity | {"leaseTtlMs": _ms(ttl)}
    safe_for = ttl * (1 - _TTL_MARGIN)
    pause, cause = interval, "the broker did not answer"
    with anyio.CancelScope(deadline=lease.asked_at + safe_for) as alive:
        while True:
            await anyio.sleep(pause)
            sent_at = anyio.current_time()
            try:
                await run_sync(
                    post, lease.broker, "heartbeat", body, abandon_on_cancel=True, limiter=_own_thread()
                )
            except BrokerError as error:
                if not error.transient:
                    return str(error)
                pause, cause = min(interval / 2, _HEARTBEAT_RETRY_SECONDS), str(error)
            else:
                pause, alive.deadline = interval, sent_at + safe_for
    return f"no heartbeat got through within its TTL of {ttl:g}s: {cause}"


@asynccontextmanager
async def _unwrapping_task_group() -> AsyncIterator[TaskGroup]:
    """Open a task group that raises a lone exception as itself, and not in a group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    else:
        return
    raise error


def _own_thread() -> anyio.CapacityLimiter:
    """Allow one request its own thread, so that no heartbeat queues behind the threads that follow logs."""
    return anyio.CapacityLimiter(1)


def _ms(duration: float) -> int:
    return round(duration * 1000)
