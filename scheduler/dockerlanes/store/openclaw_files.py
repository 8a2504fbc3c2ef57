"""Translates between our results and what OpenClaw's scheduler writes and its scripts read."""

from collections.abc import Iterator

from dockerlanes.model.results import Phase, Summary
from dockerlanes.model.stored_jobs import kind_and_subject

_POOLS = {"main-lane-pool": ("main",), "tail-lane-pool": ("tail", "final")}


def for_its_readers(summary: Summary) -> Summary:
    """Add what OpenClaw's scripts look for. All of it follows from the rest of the summary."""
    images = summary.images
    lanes, failures = (
        [
            lane.model_copy(update={"image": images.get(lane.image_kind)})
            if lane.image_kind and not lane.image
            else lane
            for lane in listed
        ]
        for listed in (summary.lanes, summary.failures)
    )
    phases = [
        phase.model_copy(update={"image_kind": subject}) if kind == "image" else phase
        for phase in summary.phases
        for kind, subject in [kind_and_subject(phase.name)]
    ]
    phases += _pool_phases(summary) if summary.product_prefix else ()
    image = images.get("functional") or next((lane.image for lane in lanes if lane.image), None)
    added = {"profile": summary.profile or "all", "image": image}
    return summary.model_copy(update={"lanes": lanes, "failures": failures, "phases": phases, **added})


def _pool_phases(summary: Summary) -> Iterator[Phase]:
    """Yield the lanes' time as phases. Its reader adds phases up, so each begins where the others have ended."""
    stages = {job.name: job.stage for job in summary.jobs}
    began = max((phase.finished_at for phase in summary.phases), default=summary.started_at)
    for name, members in _POOLS.items():
        if lanes := [lane for lane in summary.lanes if stages.get(lane.name, "main") in members]:
            ended = max(began, *(lane.finished_at for lane in lanes))
            seconds = round((ended - began).total_seconds(), 3)
            # As there, the phase passes though a lane fails.
            yield Phase(
                name=name, status="passed", started_at=began, finished_at=ended, elapsed_seconds=seconds
            )
            began = ended


def as_read(summary: Summary) -> Summary:
    """Drop the phases that we wrote for its readers, and count a lane that it lists only among the failures."""
    if summary.product_prefix:
        summary.phases = [phase for phase in summary.phases if phase.name not in _POOLS]
    listed = {lane.name for lane in summary.lanes}
    summary.lanes += [lane for lane in summary.failures if lane.name not in listed]
    return summary
