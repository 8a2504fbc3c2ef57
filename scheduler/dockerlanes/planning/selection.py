"""Which lanes a command means."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from dockerlanes.credentials.access import Access
from dockerlanes.errors import InputError
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.loading import matching
from dockerlanes.registry.models import Registry
from dockerlanes.registry.problems import unknown


@dataclass(frozen=True)
class Selection:
    lanes: list[Lane]
    # The names as they were typed.
    named: Sequence[str] = ()
    # Lanes that the live mode left out, and why.
    skipped: dict[str, str] = field(default_factory=dict)
    # Why each lane was picked, where that is not plain from the command.
    reasons: dict[str, str] = field(default_factory=dict)
    # The files that `--file` narrows a lane to.
    focus: dict[str, list[str]] = field(default_factory=dict)
    shard: str | None = None
    # Set where having no lanes is no mistake: it says why there are none.
    empty_because: str | None = None

    def narrowed(self, names: Collection[str], otherwise: str) -> "Selection":
        """Only these lanes, of which there may be none."""
        lanes = [lane for lane in self.lanes if lane.name in names]
        return replace(
            self,
            lanes=lanes,
            skipped={name: reason for name, reason in self.skipped.items() if name in names},
            empty_because=None if lanes else self.empty_because or otherwise,
        )


def by_name(registry: Registry, names: Sequence[str], excluded: Sequence[str] = ()) -> list[Lane]:
    """Without names, every lane that is not manual. The registry's order is kept."""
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
        if lanes is None:
            known = [*registry.lanes, *registry.groups] if len(problems) < 10 else []
            problems.append(unknown("lane or group", word, known))
        elif not lanes:
            problems.append(f"{word!r} selects no lane")
        found.update(lanes or ())
    if problems:
        raise InputError("\n".join(problems))
    return found


def by_live_mode(lanes: Iterable[Lane], mode: str, access: Access) -> tuple[list[Lane], dict[str, str]]:
    """The lanes to run, and the skipped ones with the reason."""
    kept, skipped = [], {}
    for lane in lanes:
        if mode == "skip" and lane.is_live:
            skipped[lane.name] = "live lane, and the live mode is skip"
        elif mode == "only" and not lane.is_live:
            skipped[lane.name] = "not a live lane, and the live mode is only"
        elif mode == "available" and lane.is_live and (missing := access.missing(lane)):
            skipped[lane.name] = f"missing {', '.join(missing)}"
        else:
            kept.append(lane)
    return kept, skipped
