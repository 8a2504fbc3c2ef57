"""The lanes that a command chose, as a value. The package `selection` does the choosing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dockerlanes.model.results import FailedCase, Focus, ReusedPass
from dockerlanes.registry.lanes import Lane


@dataclass(frozen=True)
class Targets:
    """What was asked for by file, case or arguments. It names splits, so it holds however their files are dealt."""

    names: Sequence[str]
    # By lane or split: all that is to run. An empty focus stands for the whole lane.
    focus: Mapping[str, Focus]
    # The files of `--file`, each of which one of the named lanes must own.
    required: Sequence[str] = ()


@dataclass(frozen=True)
class Selection:
    lanes: list[Lane]
    # The names as they were typed.
    named: Sequence[str] = ()
    # Lanes that the live mode left out, and why.
    skipped: dict[str, str] = field(default_factory=dict)
    # Why each lane was picked, where that is not obvious from the command.
    reasons: dict[str, str] = field(default_factory=dict)
    # What each focused lane is narrowed to.
    focus: dict[str, Focus] = field(default_factory=dict)
    # The files that lanes run in place of their own: those of a focus, or those that a rerun keeps.
    files: dict[str, list[str]] = field(default_factory=dict)
    # For a rerun: each split's expected cases that are left.
    expected: dict[str, list[str]] = field(default_factory=dict)
    # Each lane's failed cases: those that must pass now, and those whose files have been edited since.
    must_pass: dict[str, list[FailedCase]] = field(default_factory=dict)
    may_be_removed: dict[str, list[FailedCase]] = field(default_factory=dict)
    # With `reuse`: the passes that stand for a lane, the files of a part that still run, and why lanes run.
    reused: dict[str, list[ReusedPass]] = field(default_factory=dict)
    left: dict[str, list[str]] = field(default_factory=dict)
    not_reused: dict[str, str] = field(default_factory=dict)
    shard: str | None = None
    # Set where having no lanes is no mistake: it says why there are none.
    empty_because: str | None = None

    @property
    def to_run(self) -> list[Lane]:
        """The lanes that no earlier pass stands for in whole."""
        return [lane for lane in self.lanes if lane.name not in self.reused or lane.name in self.left]

    def narrowed(self, names: Collection[str], otherwise: str) -> "Selection":
        """Keep only these lanes, of which there may be none."""
        lanes = [lane for lane in self.lanes if lane.name in names]
        return replace(
            self,
            lanes=lanes,
            skipped={name: reason for name, reason in self.skipped.items() if name in names},
            empty_because=None if lanes else self.empty_because or otherwise,
        )
