"""Gives an attempt the credentials of its providers, from the environment or from a broker."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.protocol import NotStartedError, error
from dockerlanes.cleanup.recovery import LEDGER
from dockerlanes.execution.attempt import Attempt
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Lease
from dockerlanes.secrets.access import KeyRotation
from dockerlanes.util.errors import InputError

if TYPE_CHECKING:
    from dockerlanes.secrets.broker import Broker
    from dockerlanes.secrets.leases import Leases


def broker_of(lease: Lease, environ: Mapping[str, str]) -> "Broker":
    from dockerlanes.secrets.broker import Broker, check_url, role_of

    url = environ[lease.url_env].strip()
    try:
        check_url(url)
    except ValueError as problem:
        raise InputError(f"{lease.url_env}: {problem}") from None
    return Broker(
        url=url,
        token=environ[lease.token_env].strip(),
        fields=lease.env,
        role=role_of(lease, environ),
        **{
            key: getattr(lease, key)
            for key in ("kind", "path", "ttl", "heartbeat", "acquire_timeout", "request_timeout")
        },
    )


class CredentialProvider:
    def __init__(self, run: RunEnvironment) -> None:
        self._run = run
        self._keys = KeyRotation()
        # Taking leases in one order keeps two lanes from each holding what the other waits for.
        by_name = sorted(run.registry.providers.items())
        self._pools = list(dict.fromkeys(_pool(each.lease) for _, each in by_name if each.lease))

    @cached_property
    def _leases(self) -> "Leases":
        from dockerlanes.secrets.leases import Leases

        run = self._run
        owner, records = f"{run.run_id}-{run.run_lock.token}", run.run_lock.private_folder() / LEDGER
        return Leases(owner, run.masker, records, run.notice)

    @asynccontextmanager
    async def provide(
        self, lane: Lane, attempt: Attempt, limited: Sequence[str]
    ) -> AsyncIterator[dict[str, str]]:
        """Hold the lane's credentials for the block. `limited` lists the keys that have rate-limited it."""
        if not lane.providers:
            yield {}
            return
        run = self._run
        providers = [run.registry.providers[name] for name in sorted(set(lane.providers))]
        leases = [each.lease for each in providers if each.lease]
        with run.stop_scheduling.scope() as waiting:
            async with AsyncExitStack() as held:
                leased: dict[str, str] = {}
                for pool in self._pools:
                    if not (sharing := [each for each in leases if _pool(each) == pool]):
                        continue
                    fields = {name: field for each in sharing for name, field in each.env.items()}
                    broker = broker_of(sharing[0].model_copy(update={"env": fields}), run.access.environ)
                    leased |= await held.enter_async_context(
                        self._leases.hold(
                            broker,
                            while_waiting=attempt.release_pools_while,
                            on_lost=lambda why: attempt.abort(error(why)),
                        )
                    )
                run.stop_scheduling.spare(waiting)
                if not waiting.cancel_called:
                    rings = {
                        name: keys
                        for each in providers
                        for name, keys in run.access.provider_keys(each).items()
                    }
                    yield held.enter_context(self._keys.borrow(rings, limited)) | leased
                    return
        raise NotStartedError


def _pool(lease: Lease) -> tuple[str, str]:
    """Identify a lease's pool. Providers that name the same one share a lease."""
    return lease.url_env, lease.kind
