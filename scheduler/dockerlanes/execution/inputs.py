"""Checks what a plan needs from this machine, before anything starts."""

from collections.abc import Mapping

from dockerlanes.builds.prebuilt import Prebuilt
from dockerlanes.builds.shipping import Shipping, pod_lanes
from dockerlanes.credentials.access import Access
from dockerlanes.errors import InputError
from dockerlanes.execution.lending import broker_of
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.ownership import owned_files

_LANES_NAMED = 8


def check_inputs(plan: Plan, access: Access) -> None:
    registry, lanes = plan.registry, plan.selection.lanes
    problems = [
        f"{name} is not set, and is required by {_some(users)}" for name, users in plan.missing.items()
    ]
    if any(
        registry.lanes[name].is_live
        for users in plan.missing.values()
        for name in users
        if name in registry.lanes
    ):
        problems.append("to run the rest, use --live-mode available or --live-mode skip")
    for name in sorted({lane.state for lane in lanes if lane.state}):
        if (home := registry.states[name].home) and not (registry.root / home).is_dir():
            problems.append(f"states.{name}.home: {registry.root / home} is not a folder")
    problems += access.problems(lanes)
    if problems:
        raise InputError("\n".join(problems))
    for name in {provider for lane in lanes for provider in lane.providers}:
        if lease := registry.providers[name].lease:
            broker_of(lease, access.environ)


def check_cluster_inputs(plan: Plan, prebuilt: Prebuilt) -> None:
    if not (lanes := pod_lanes(plan)):
        return
    from dockerlanes.cluster.api import find_kubeconfig
    from dockerlanes.runners.pods.layout import unfit_keys, unfit_settings

    unfit: dict[str, list[str]] = {}
    for lane in lanes:
        for key in unfit_keys(lane):
            unfit.setdefault(key, []).append(lane.name)
    refused = [f"{_some(names)}: the runner kubernetes cannot honour {key}" for key, names in unfit.items()]
    refused += [f"the runner kubernetes cannot honour {key}" for key in unfit_settings(plan.options)]
    if not plan.options.kubernetes.repository and (pushed := Shipping(plan, prebuilt).pushed):
        refused.append(
            f"the cluster cannot get the image {_some(sorted(pushed))}: "
            "set settings.kubernetes.repository, or give --image NAME=REF"
        )
    if refused:
        raise InputError("\n".join(refused))
    find_kubeconfig()


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _LANES_NAMED} more" if len(names) > _LANES_NAMED else ""
    return ", ".join(names[:_LANES_NAMED]) + more


def lane_files(registry: Registry, lanes: list[Lane], focus: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """LANE_FILES. An empty list is refused, since most test runners would then run everything, or nothing."""
    files = owned_files(registry, lanes) | dict(focus)
    if empty := [name for name, paths in files.items() if not paths]:
        raise InputError(f"`files` matches no file, or fewer than `split` has parts, for {_some(empty)}")
    return files
