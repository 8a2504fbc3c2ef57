"""Selects lanes by name, group or glob, and by the live mode."""

from collections.abc import Sequence

from dockerlanes.planning.selection import Selection as Selection
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.loading import matching
from dockerlanes.registry.models import Registry
from dockerlanes.registry.problems import unknown
from dockerlanes.secrets.access import Access
from dockerlanes.selection.by_need import first_prerequisite
from dockerlanes.util.errors import InputError


def by_name(registry: Registry, names: Sequence[str], excluded: Sequence[str] = ()) -> list[Lane]:
    """Return the named lanes in the registry's order. Without names, return every lane that is not manual."""
    wanted = _resolve(registry, names)
    unwanted = _resolve(registry, excluded)
    return [
        lane
        for lane in registry.lanes.values()
        if (lane.name in wanted if names else not lane.manual) and lane.name not in unwanted
    ]


def _resolve(registry: Registry, words: Sequence[str]) -> set[str]:
    found: set[str] = set()
    problems: list[str] = []
    for word in words:
        lanes = matching(word, registry.lanes, registry.groups)
        providers = [f"live:{name}" for name in registry.providers]
        if lanes is None and word not in providers:
            known = [*registry.lanes, *registry.groups, *providers] if len(problems) < 10 else []
            problems.append(unknown("lane or group", word, known))
        elif not lanes:
            problems.append(f"{word!r} selects no lane")
        found.update(lanes or ())
    if problems:
        raise InputError("\n".join(problems))
    return found


def by_live_mode(
    registry: Registry,
    lanes: Sequence[Lane],
    names: Sequence[str],
    excluded: Sequence[str],
    mode: str,
    access: Access,
) -> Selection:
    """Select the lanes that the live mode allows and whose prerequisites can run, and note why others are skipped.

    `names` and `excluded` are as typed.
    """
    unwanted = _resolve(registry, excluded)

    def obstacle(lane: Lane) -> str | None:
        if lane.name in unwanted:
            return "it is excluded"
        if mode == "skip" and lane.is_live:
            return "live lane, and the live mode is skip"
        if mode == "available" and lane.is_live and (missing := access.missing(lane)):
            return f"missing {', '.join(missing)}"
        return None

    blocked = first_prerequisite(registry, lanes, obstacle)
    kept, skipped = [], {}
    for lane in lanes:
        if mode == "only" and not lane.is_live:
            skipped[lane.name] = "not a live lane, and the live mode is only"
        elif reason := obstacle(lane):
            skipped[lane.name] = reason
        elif needed := blocked.get(lane.name):
            skipped[lane.name] = f"it needs {needed.name}: {obstacle(needed)}"
        else:
            kept.append(lane)
    if not kept:
        reasons = [f"{name} is skipped: {reason}" for name, reason in list(skipped.items())[:10]]
        raise InputError("\n".join(["no lane is selected", *reasons]))
    return Selection(kept, names, skipped)
