"""Turns lanes, and the builds that they need, into the dispatcher's jobs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dockerlanes.model.costs import Cost
from dockerlanes.model.jobs import (
    BUILD_SLOTS,
    LANE_SLOTS,
    TAIL_SLOTS,
    WEIGHT_POOL,
    Job,
    JobKind,
    Limits,
    Stage,
)
from dockerlanes.model.timings import Timings
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.registry.snapshots import set_up_uses, snapshot_jobs

_UNKNOWN_LANE_SECONDS = 60.0
_UNKNOWN_BUILD_SECONDS = 30.0
_BUILD_SLOT = ((BUILD_SLOTS, 1),)
SHORTEST_SECONDS = 0.001


@dataclass(frozen=True)
class Graph:
    # Builds, then lanes in the registry's order.
    jobs: list[Job]
    limits: dict[str, int]
    # The mutex pools: what lanes would collide on, and the lanes that take turns for it.
    turns: Mapping[str, list[str]] = field(default_factory=dict)
    # Of the lanes that have been measured.
    costs: Mapping[str, Cost] = field(default_factory=dict)


def build_graph(
    registry: Registry,
    lanes: Sequence[Lane],
    limits: Limits,
    timings: Timings,
    turns: Mapping[str, list[str]] = {},
    *,
    prebuilt: Collection[str] = (),
    merge_tail: bool = False,
    weigh_tail: bool = False,
    repeat: int = 1,
    files: Mapping[str, Sequence[str]] = {},
) -> Graph:
    """`files` has the files of parts, whose estimates come from the times of those."""
    mutexes: dict[str, list[tuple[str, int]]] = {}
    for resource, names in turns.items():
        for name in names:
            mutexes.setdefault(name, []).append((resource, 1))
    known = {lane.name: _known_seconds(lane, timings) for lane in lanes}
    has_failed = set()
    for lane in lanes if files else ():
        if lane.split_name and lane.name in files:
            times = timings.file_times(lane.split_name)
            if (seconds := times.estimate(files[lane.name])) is not None:
                known[lane.name] = seconds
            if times.failed and not set(files[lane.name]).isdisjoint(times.failed):
                has_failed.add(lane.name)
    # A lane that nobody has timed may be the longest of all.
    unknown = max((each for each in known.values() if each is not None), default=_UNKNOWN_LANE_SECONDS)

    uses = {lane.name: registry.uses(lane) for lane in lanes}
    jobs = build_jobs(registry, [name for names in uses.values() for name in names], timings, prebuilt)
    composes = {lane.name: registry.compose_job(lane) for lane in lanes if lane.compose}
    for name, lane in {composes[lane.name]: lane for lane in lanes if lane.compose}.items():
        jobs.append(
            _build_job(
                registry, timings, "compose", name.removeprefix("compose:"), lane.builds_in(lane.needs)
            )
        )
    snapshots: dict[str, tuple[str]] = {}
    for name, sharing in snapshot_jobs(registry, lanes).items():
        lane = sharing[0]
        job = _build_job(registry, timings, "snapshot", name, set_up_uses(registry, lane))
        # Its services are as heavy as a lane's, and may need the same ports and names.
        claims = (
            *_claims(lane.model_copy(update={"exclusive": False}), "main", limits),
            *mutexes.get(lane.name, ()),
        )
        jobs.append(
            replace(job, claims=claims, needs=job.needs + ((composes[lane.name],) if lane.compose else ()))
        )
        snapshots |= {each.name: (job.name,) for each in sharing}
    for lane in lanes:
        stage: Stage = "main" if merge_tail and lane.stage == "tail" else lane.stage
        failed_after, seconds = timings.failed_after(lane.name), known[lane.name]
        needs = (*map(registry.build_of, uses[lane.name]), *snapshots.get(lane.name, ()))
        if lane.needed_lanes:
            needs += tuple(name for name in registry.prerequisites(lane) if name in uses)
        estimate = max(unknown, failed_after or 0) if seconds is None else seconds
        jobs.append(
            Job(
                lane.name,
                (*_claims(lane, stage, limits, weigh_tail=weigh_tail), *mutexes.get(lane.name, ())),
                repeat * max(estimate, SHORTEST_SECONDS),
                stage,
                (*needs, composes[lane.name]) if lane.compose else needs,
                urgent=failed_after is not None or lane.name in has_failed,
                guessed=seconds is None,
                exclusive=lane.exclusive,
            )
        )
    return Graph(jobs, {**limits, **dict.fromkeys(turns, 1)}, turns)


def with_reused(graph: Graph, registry: Registry, lanes: Sequence[Lane], to_run: Collection[str]) -> Graph:
    """Add the lanes that are reused, as jobs that need no build and take no time."""
    selected, jobs = {lane.name for lane in lanes}, list(graph.jobs)

    def needs(name: str) -> tuple[str, ...]:
        return tuple(each for each in registry.prerequisites(registry.lanes[name]) if each in selected)

    for at, job in enumerate(jobs):
        if job.is_lane:
            jobs[at] = replace(job, needs=tuple(dict.fromkeys((*job.needs, *needs(job.name)))))
    reused = (lane.name for lane in lanes if lane.name not in to_run)
    jobs += [
        Job(name, ((LANE_SLOTS, 1),), SHORTEST_SECONDS, "main", needs(name), urgent=True) for name in reused
    ]
    return replace(graph, jobs=jobs)


def build_jobs(
    registry: Registry, names: Sequence[str], timings: Timings, prebuilt: Collection[str]
) -> list[Job]:
    """Return the jobs for these builds and all that they need. A prebuilt one needs nothing and takes no time."""
    jobs = []
    for name in registry.with_needs(names, stop_at=prebuilt):
        job = _build_job(registry, timings, registry.kind_of(name), name, registry.needs_of(name))
        if name in prebuilt:
            job = replace(job, needs=(), estimate=SHORTEST_SECONDS, guessed=False)
        jobs.append(job)
    return jobs


def _build_job(registry: Registry, timings: Timings, kind: JobKind, subject: str, uses: Iterable[str]) -> Job:
    name, needs = f"{kind}:{subject}", tuple(dict.fromkeys(map(registry.build_of, uses)))
    seconds = timings.usual_seconds(name, build=True)
    estimate = _UNKNOWN_BUILD_SECONDS if seconds is None else max(seconds, SHORTEST_SECONDS)
    return Job(name, _BUILD_SLOT, estimate, needs=needs, guessed=seconds is None, kind=kind, subject=subject)


def _known_seconds(lane: Lane, timings: Timings) -> float | None:
    usual = timings.usual_seconds(lane.name)
    if usual is None and lane.estimate is not None:
        return max(lane.estimate, timings.failed_after(lane.name) or 0)
    return usual


def _claims(lane: Lane, stage: Stage, limits: Limits, *, weigh_tail: bool = False) -> list[tuple[str, int]]:
    claims = [(LANE_SLOTS, limits[LANE_SLOTS] if lane.exclusive else 1)]
    claims += [(pool, min(lane.weight, limits[pool])) for pool in (WEIGHT_POOL, *lane.all_pools)]
    if stage == "tail":
        claims.append((TAIL_SLOTS, min(lane.weight, limits[TAIL_SLOTS]) if weigh_tail else 1))
    if lane.exclusive:
        claims.append((BUILD_SLOTS, limits[BUILD_SLOTS]))
    return claims
