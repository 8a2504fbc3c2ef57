"""Gives an attempt the credentials of its providers, from the environment or from a broker."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from dockerlanes.credentials.rings import KeyRings
from dockerlanes.errors import InputError
from dockerlanes.machine import in_ci
from dockerlanes.registry.models import Lease
from dockerlanes.runners.attempt import Attempt, WithdrawnError
from dockerlanes.runners.context import RunContext
from dockerlanes.runners.protocol import error

if TYPE_CHECKING:
    from dockerlanes.credentials.broker import Broker
    from dockerlanes.credentials.leases import Leases

LEDGER = "leases"


def broker_of(lease: Lease, environ: Mapping[str, str]) -> "Broker":
    from dockerlanes.credentials.broker import Broker, check_url

    url = environ[lease.url_env].strip()
    try:
        check_url(url)
    except ValueError as problem:
        raise InputError(f"{lease.url_env}: {problem}") from None
    return Broker(
        url=url,
        token=environ[lease.token_env].strip(),
        fields=lease.env,
        role=lease.role or ("ci" if in_ci(environ) else "maintainer"),
        **{
            key: getattr(lease, key)
            for key in ("kind", "path", "ttl", "heartbeat", "acquire_timeout", "request_timeout")
        },
    )


class Lender:
    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._rings = KeyRings()
        # Taking leases in one order keeps two lanes from each holding what the other waits for.
        by_name = sorted(run.registry.providers.items())
        self._pools = list(dict.fromkeys(_pool(each.lease) for _, each in by_name if each.lease))

    @cached_property
    def _leases(self) -> "Leases":
        from dockerlanes.credentials.leases import Leases

        run = self._run
        return Leases(
            f"{run.run_id}-{run.claim.token}", run.masker, run.claim.private_folder() / LEDGER, run.notice
        )

    @asynccontextmanager
    async def lend(self, attempt: Attempt, limited: Sequence[str]) -> AsyncIterator[None]:
        """`limited` holds the keys that have rate-limited this lane."""
        run = self._run
        providers = [run.registry.providers[name] for name in sorted(set(attempt.lane.providers))]
        leases = [each.lease for each in providers if each.lease]
        with run.halted.scope() as waiting:
            async with AsyncExitStack() as held:
                leased: dict[str, str] = {}
                for pool in self._pools:
                    if not (sharing := [each for each in leases if _pool(each) == pool]):
                        continue
                    fields = {name: field for each in sharing for name, field in each.env.items()}
                    broker = broker_of(sharing[0].model_copy(update={"env": fields}), run.access.environ)
                    leased |= await held.enter_async_context(
                        self._leases.hold(
                            broker, step_aside=attempt.aside, on_lost=lambda why: attempt.abort(error(why))
                        )
                    )
                run.halted.spare(waiting)
                if not waiting.cancel_called:
                    rings = {
                        name: keys for each in providers for name, keys in run.access.rings(each).items()
                    }
                    attempt.credentials = held.enter_context(self._rings.borrow(rings, limited)) | leased
                    yield
                    return
        raise WithdrawnError


def _pool(lease: Lease) -> tuple[str, str]:
    """Providers that name the same one share a lease."""
    return lease.url_env, lease.kind
