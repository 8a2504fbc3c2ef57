"""Turns lanes, and the builds that they need, into the dispatcher's jobs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dockerlanes.dispatch.jobs import BUILD_SLOTS, LANE_SLOTS, TAIL_SLOTS, WEIGHT_POOL, Job, Limits, Stage
from dockerlanes.planning.turns import turns
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.store.timings import Timings

_UNKNOWN_LANE_SECONDS = 60.0
_UNKNOWN_BUILD_SECONDS = 30.0
SHORTEST_SECONDS = 0.001


@dataclass(frozen=True)
class Graph:
    # Builds, then lanes in the registry's order.
    jobs: list[Job]
    limits: dict[str, int]
    # What lanes would collide on, and the lanes that take turns for it.
    turns: dict[str, list[str]]


def build_graph(
    registry: Registry,
    lanes: Sequence[Lane],
    limits: Limits,
    timings: Timings,
    *,
    prebuilt: Collection[str] = (),
    merge_tail: bool = False,
    take_turns: bool = True,
    repeat: int = 1,
) -> Graph:
    contested = turns(registry, lanes) if take_turns else {}
    turns_of: dict[str, list[str]] = {}
    for resource, names in contested.items():
        for name in names:
            turns_of.setdefault(name, []).append(resource)
    known = {lane.name: _known_seconds(lane, timings) for lane in lanes}
    # A lane that nobody has timed may be the longest of all.
    unknown = max(
        (seconds for seconds in known.values() if seconds is not None), default=_UNKNOWN_LANE_SECONDS
    )

    jobs = build_jobs(registry, [name for lane in lanes for name in registry.uses(lane)], timings, prebuilt)
    composes = {lane.name: registry.compose_job(lane) for lane in lanes if lane.compose}
    for name, lane in {composes[lane.name]: lane for lane in lanes if lane.compose}.items():
        jobs.append(_build_job(name, [registry.build_of(need) for need in lane.needs], timings))
    for lane in lanes:
        stage: Stage = "main" if merge_tail and lane.stage == "tail" else lane.stage
        failed_after, seconds = timings.failed_after(lane.name), known[lane.name]
        needs = [registry.build_of(name) for name in registry.uses(lane)]
        jobs.append(
            Job(
                lane.name,
                _claims(lane, stage, limits)
                + tuple((resource, 1) for resource in turns_of.get(lane.name, ())),
                repeat
                * max(max(unknown, failed_after or 0) if seconds is None else seconds, SHORTEST_SECONDS),
                stage,
                (*needs, *([composes[lane.name]] if lane.compose else [])),
                urgent=failed_after is not None,
                guessed=seconds is None,
            )
        )
    return Graph(jobs, {**limits, **dict.fromkeys(contested, 1)}, contested)


def build_jobs(
    registry: Registry, names: Sequence[str], timings: Timings, prebuilt: Collection[str]
) -> list[Job]:
    """What is prebuilt needs nothing, and takes no time to speak of."""
    jobs = []
    for name in registry.with_needs(names, stop_at=prebuilt):
        if name in prebuilt:
            jobs.append(Job(registry.build_of(name), ((BUILD_SLOTS, 1),), SHORTEST_SECONDS, None))
        else:
            needs = [registry.build_of(need) for need in registry.needs_of(name)]
            jobs.append(_build_job(registry.build_of(name), needs, timings))
    return jobs


def _build_job(name: str, needs: Sequence[str], timings: Timings) -> Job:
    seconds = timings.usual_seconds(name, build=True)
    estimate = _UNKNOWN_BUILD_SECONDS if seconds is None else max(seconds, SHORTEST_SECONDS)
    return Job(
        name, ((BUILD_SLOTS, 1),), estimate, None, tuple(dict.fromkeys(needs)), guessed=seconds is None
    )


def _known_seconds(lane: Lane, timings: Timings) -> float | None:
    usual = timings.usual_seconds(lane.name)
    if usual is None and lane.estimate is not None:
        return max(lane.estimate, timings.failed_after(lane.name) or 0)
    return usual


def _claims(lane: Lane, stage: Stage, limits: Limits) -> tuple[tuple[str, int], ...]:
    claims = [(LANE_SLOTS, limits[LANE_SLOTS] if lane.exclusive else 1)]
    claims += [(pool, min(lane.weight, limits[pool])) for pool in (WEIGHT_POOL, *lane.all_pools)]
    if stage == "tail":
        claims.append((TAIL_SLOTS, 1))
    if lane.exclusive:
        claims.append((BUILD_SLOTS, limits[BUILD_SLOTS]))
    return tuple(claims)
