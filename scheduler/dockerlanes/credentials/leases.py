"""A run's leases: wait for one, keep it alive, and give it back on every way out."""

import json
import math
import random
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from dockerlanes.credentials.broker import (
    Broker,
    BrokerError,
    Json,
    check_url,
    post,
    record,
    release,
    seconds,
)
from dockerlanes.credentials.masking import Masker
from dockerlanes.errors import SetupError

_POLL_SECONDS = 1.0
_SHORTEST_PAUSE = 0.02
_HEARTBEAT_RETRY_SECONDS = 5.0
# A lane is stopped while its lease still has this share of its TTL.
_TTL_MARGIN = 0.1


@dataclass(eq=False)
class _Pool:
    """This run's part in one kind of credential at one broker."""

    # The tasks that hold a lease, once for each lease.
    holders: list[int] = field(default_factory=list)
    polling: anyio.Lock = field(default_factory=anyio.Lock)
    # Set, and replaced, each time that this run gives a lease back.
    released: anyio.Event = field(default_factory=anyio.Event)
    # The seconds spent waiting for other runs, in all and up to the last grant. Lanes in the queue share this clock.
    starved: float = 0.0
    starved_at_grant: float = 0.0


@dataclass
class _Refusal:
    """The pool was exhausted. Ask again at `retry_at`, or when `released` is set."""

    retry_at: float
    released: anyio.Event


@dataclass
class _Lease:
    broker: Broker
    # What names the lease in a heartbeat or a release.
    claim: Json = field(repr=False)
    answer: Json = field(repr=False)
    asked_at: float
    lost: bool = False


class Leases:
    def __init__(self, owner_id: str, masker: Masker, ledger: Path, warn: Callable[[str], None]) -> None:
        self._owner_id = owner_id
        self._masker = masker
        self._ledger = ledger
        self._warn = warn
        self._pools: dict[tuple[str, str], _Pool] = {}
        self._waiting: dict[int, _Pool] = {}

    @asynccontextmanager
    async def hold(
        self,
        broker: Broker,
        *,
        step_aside: Callable[[str], AbstractAsyncContextManager[None]],
        on_lost: Callable[[str], None],
    ) -> AsyncIterator[dict[str, str]]:
        """Yield the variables of a leased credential. Any wait for it is spent inside `step_aside`."""
        self._masker.add(broker.token)
        try:
            check_url(broker.url)
        except ValueError as error:
            raise self._failure(broker, error) from None
        pool = self._pools.setdefault((broker.endpoint, broker.kind), _Pool())
        async with _plain_task_group() as tasks, AsyncExitStack() as undo:
            lease = await self._ask(broker, pool)
            if isinstance(lease, _Refusal):
                async with step_aside(f"waiting for a {broker.kind} lease"):
                    lease = await self._wait(broker, pool, lease)
                    variables = self._keep(lease, pool, tasks, undo, on_lost)
            else:
                variables = self._keep(lease, pool, tasks, undo, on_lost)
            await anyio.lowlevel.checkpoint_if_cancelled()
            if lease.lost:
                raise self._failure(broker, "it was lost before the lane could start")
            yield variables

    async def _ask(self, broker: Broker, pool: _Pool) -> _Lease | _Refusal:
        """Cancellation waits for the answer, because a lease that was granted must be given back."""
        owner = {"kind": broker.kind, "ownerId": self._owner_id, "actorRole": broker.role}
        terms = {"leaseTtlMs": _ms(broker.ttl), "heartbeatIntervalMs": _ms(broker.heartbeat)}
        released, asked_at = pool.released, anyio.current_time()
        try:
            answer = await anyio.to_thread.run_sync(post, broker, "acquire", owner | terms, limiter=_thread())
        except BrokerError as error:
            await anyio.lowlevel.checkpoint_if_cancelled()
            if not error.exhausted:
                raise self._failure(broker, error) from None
            usual = min(_POLL_SECONDS, broker.acquire_timeout / 4) * random.uniform(0.5, 1)
            return _Refusal(anyio.current_time() + max(error.retry_after or usual, _SHORTEST_PAUSE), released)
        names = {key: answer.get(key) for key in ("credentialId", "leaseToken")}
        if any(value in (None, "") for value in names.values()):
            raise self._failure(broker, "the broker's answer lacks credentialId or leaseToken")
        pool.starved_at_grant = pool.starved
        self._masker.add(str(names["leaseToken"]))
        return _Lease(broker, owner | names, answer, asked_at)

    async def _wait(self, broker: Broker, pool: _Pool, refusal: _Refusal) -> _Lease:
        task = anyio.get_current_task().id
        self._waiting[task], joined = pool, pool.starved
        try:
            async with pool.polling:
                return await self._poll(broker, pool, refusal, joined)
        finally:
            del self._waiting[task]

    async def _poll(self, broker: Broker, pool: _Pool, refusal: _Refusal, joined: float) -> _Lease:
        limit = max(joined, pool.starved_at_grant) + broker.acquire_timeout
        while True:
            began, timed = anyio.current_time(), not self._will_free(pool)
            # Look up now and then, as it changes whether our own lanes are in the way.
            pause = min(refusal.retry_at - began, _POLL_SECONDS, limit - pool.starved if timed else math.inf)
            with anyio.move_on_after(pause):
                await refusal.released.wait()
            if refusal.released.is_set() or anyio.current_time() >= refusal.retry_at:
                answer = await self._ask(broker, pool)
                if isinstance(answer, _Lease):
                    return answer
                refusal = answer
            if timed and not self._will_free(pool):
                pool.starved += anyio.current_time() - began
                if pool.starved >= limit:
                    raise self._failure(broker, f"none became free in {broker.acquire_timeout:g}s")

    def _will_free(self, pool: _Pool, passed: tuple[_Pool, ...] = ()) -> bool:
        """Whether this run will give a lease back. Lanes that wait for each other's leases will not."""
        passed = (*passed, pool)
        return any(
            wanted is None
            or (wanted not in passed and (not wanted.holders or self._will_free(wanted, passed)))
            for wanted in {self._waiting.get(task) for task in pool.holders}
        )

    def _keep(
        self,
        lease: _Lease,
        pool: _Pool,
        tasks: TaskGroup,
        undo: AsyncExitStack,
        on_lost: Callable[[str], None],
    ) -> dict[str, str]:
        """Nothing here awaits, so no cancellation comes between a grant and the promise to release it."""
        task = anyio.get_current_task().id
        pool.holders.append(task)
        # A cancelled lane still uses its credential while it stops and cleans up.
        beating = anyio.CancelScope(shield=True)
        entry = None

        @undo.push_async_callback
        async def give_back() -> None:
            beating.cancel()
            try:
                await self._release(lease)
                if entry:
                    entry.unlink(missing_ok=True)
            finally:
                pool.holders.remove(task)
                pool.released.set()
                pool.released = anyio.Event()

        try:
            entry = record(self._ledger, lease.broker, lease.claim)
        except OSError as error:
            raise self._failure(lease.broker, f"it could not be recorded: {error}") from None
        tasks.start_soon(self._watch, lease, beating, on_lost)
        return self._variables(lease)

    def _variables(self, lease: _Lease) -> dict[str, str]:
        payload = lease.answer.get("payload")
        if not isinstance(payload, dict):
            payload = {}
        self._masker.add_document(json.dumps(payload).encode())
        variables = {}
        for variable, name in lease.broker.fields.items():
            value = payload.get(name)
            text = value if isinstance(value, str) else json.dumps(value)
            if value is None or not text.strip() or "\0" in text:
                raise self._failure(lease.broker, f"the payload has no usable field {name!r} for {variable}")
            self._masker.add(text)
            variables[variable] = text
        return variables

    async def _watch(self, lease: _Lease, beating: anyio.CancelScope, on_lost: Callable[[str], None]) -> None:
        with beating:
            reason = await _beat(lease)
            if not beating.cancel_called:
                lease.lost = True
                on_lost(self._line(f"lost the {lease.broker.kind} lease: {reason}"))

    async def _release(self, lease: _Lease) -> None:
        try:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(release, lease.broker, lease.claim, limiter=_thread())
        except BrokerError as error:
            if not lease.lost:
                self._warn(self._line(f"could not release the {lease.broker.kind} lease: {error}"))

    def _failure(self, broker: Broker, cause: object) -> SetupError:
        return SetupError(self._line(f"no {broker.kind} lease: {cause}"))

    def _line(self, text: str) -> str:
        return " ".join(self._masker.text(text).split())[:300]


async def _beat(lease: _Lease) -> str:
    """Send heartbeats until the lease is lost, and return why it was."""
    ttl = seconds(lease.answer, "leaseTtlMs") or lease.broker.ttl
    interval = min(seconds(lease.answer, "heartbeatIntervalMs") or lease.broker.heartbeat, ttl / 3)
    body = lease.claim | {"leaseTtlMs": _ms(ttl)}
    safe_for = ttl * (1 - _TTL_MARGIN)
    pause, fault = interval, "the broker did not answer"
    with anyio.CancelScope(deadline=lease.asked_at + safe_for) as alive:
        while True:
            await anyio.sleep(pause)
            sent_at = anyio.current_time()
            try:
                await anyio.to_thread.run_sync(
                    post, lease.broker, "heartbeat", body, abandon_on_cancel=True, limiter=_thread()
                )
            except BrokerError as error:
                if not error.passing:
                    return str(error)
                pause, fault = min(interval / 2, _HEARTBEAT_RETRY_SECONDS), str(error)
            else:
                pause, alive.deadline = interval, sent_at + safe_for
    return f"no heartbeat got through within its TTL of {ttl:g}s: {fault}"


@asynccontextmanager
async def _plain_task_group() -> AsyncIterator[TaskGroup]:
    """A task group from which a lone exception comes out as itself."""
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


def _thread() -> anyio.CapacityLimiter:
    """A thread for one request, so that no heartbeat queues behind the threads that follow logs."""
    return anyio.CapacityLimiter(1)


def _ms(duration: float) -> int:
    return round(duration * 1000)
