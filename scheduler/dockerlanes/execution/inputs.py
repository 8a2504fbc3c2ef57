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
from dockerlanes.registry.presence import absent_paths
from dockerlanes.text import some

_LANES_NAMED = 8


def check_inputs(plan: Plan, access: Access, prebuilt: Prebuilt) -> None:
    registry, lanes = plan.registry, plan.selection.lanes
    problems = [
        f"{name} is not set, and is required by {some(users, _LANES_NAMED)}"
        for name, users in plan.missing.items()
    ]
    lacking = [registry.lanes.get(name) for users in plan.missing.values() for name in users]
    if lacking and all(lane and lane.is_live for lane in lacking):
        problems.append("to run the rest, use --live-mode available or --live-mode skip")
    for name in sorted({lane.state for lane in lanes if lane.state}):
        if (home := registry.states[name].home) and not (registry.root / home).is_dir():
            problems.append(f"states.{name}.home: {registry.root / home} is not a folder")
    built = {*plan.builds("image"), *plan.builds("package")} - prebuilt.names if plan.options.build else ()
    problems += access.problems(lanes) + absent_paths(registry, lanes, built)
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
    refused = [
        f"{some(names, _LANES_NAMED)}: the runner kubernetes cannot honour {key}"
        for key, names in unfit.items()
    ]
    refused += [f"the runner kubernetes cannot honour {key}" for key in unfit_settings(plan.options)]
    if not plan.options.kubernetes.repository and (pushed := Shipping(plan, prebuilt).pushed):
        refused.append(
            f"the cluster cannot get the image {some(sorted(pushed), _LANES_NAMED)}: "
            "set settings.kubernetes.repository, or give --image NAME=REF"
        )
    if refused:
        raise InputError("\n".join(refused))
    find_kubeconfig()


def lane_files(registry: Registry, lanes: list[Lane], focus: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """LANE_FILES. An empty list is refused, since most test runners would then run everything, or nothing."""
    files = owned_files(registry, lanes) | dict(focus)
    if empty := [name for name, paths in files.items() if not paths]:
        raise InputError(
            f"`files` matches no file, or fewer than `split` has parts, for {some(empty, _LANES_NAMED)}"
        )
    return files
