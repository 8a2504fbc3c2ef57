"""Builds a run's entry in the ledger: its repository, its engine, and what its jobs claim."""

import os

from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.clients.docker.endpoint import configured
from dockerlanes.dispatch.run_turns import Share
from dockerlanes.dispatch.shared_claims import SharedClaims
from dockerlanes.execution.shared_pools import SharedPools
from dockerlanes.inputs.conflicts import fixed_resources
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.snapshots import snapshot_jobs
from dockerlanes.store.ledger import ledger_folder
from dockerlanes.store.up_lanes import up_lanes
from dockerlanes.util.errors import InputError
from dockerlanes.util.git import repository_of


def shared_pools(plan: Plan, run: RunEnvironment) -> SharedPools:
    claims = _shared_claims(plan, interactive=run.interactive)
    pools = SharedPools(_own_share(plan, run), claims, ledger_folder(), run.emit)
    pools.slots_up = sum({1 << each.record.slot for each in up_lanes(run.run_lock.store).values()})
    return pools


def _own_share(plan: Plan, run: RunEnvironment) -> Share:
    root = plan.registry.root.resolve()
    repository = found[0] if (found := repository_of(root)) else root
    return Share(
        name="",
        pid=os.getpid(),
        run_id=run.run_id,
        checkout=str(root),
        repository=str(repository),
        engine=_engine(),
        scope=plan.options.limit_scope,
        live_folder=str(run.run_lock.folder),
    )


def _shared_claims(plan: Plan, *, interactive: bool) -> SharedClaims:
    registry, lanes = plan.registry, plan.selection.lanes
    fixed = fixed_resources(registry, lanes)
    for name, sharing in snapshot_jobs(registry, lanes).items() if fixed else ():
        if sharing[0].name in fixed:
            fixed[f"snapshot:{name}"] = fixed[sharing[0].name]
    return SharedClaims(plan.jobs, plan.graph.limits, plan.graph.turns, fixed, interactive=interactive)


def _engine() -> str:
    try:
        endpoint = configured(os.environ)
    except InputError:
        return ""
    return os.path.realpath(endpoint.socket_path) if endpoint.socket_path else endpoint.address
