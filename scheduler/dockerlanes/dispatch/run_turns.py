"""What runs hold and want, whom each of them counts, and whose turn it is.

Runs compare amounts by key: a pool's name, a fixed port or name, or one of the two keys that stand for `exclusive`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dockerlanes.model.jobs import MACHINE_POOLS, WEIGHT_POOL, LimitScope

# No pool has a space in its name.
ANY_JOB = "any job"
EXCLUSIVE = "exclusive lane"
FIXED = "fixed "
# A run that has written nothing for this long is suspended, as after Ctrl-Z.
SUSPENDED_AFTER = 5.0
_FIRST_WAIT = 20.0


class Want(NamedTuple):
    """A job that only other runs keep from starting."""

    job: str
    since: float
    # The most that may be in use of each key when it starts, and the keys that it then takes.
    allows: Mapping[str, int]
    takes: Sequence[str]


@dataclass
class Share:
    """One run's entry in the ledger."""

    name: str
    pid: int
    run_id: str
    checkout: str
    repository: str
    engine: str
    scope: LimitScope
    # The run in one of whose lanes it was started.
    parent: str | None = None
    # Its folder under `.live`, which goes last when a killed run is cleaned up.
    live_folder: str = ""
    killed: bool = False
    held: dict[str, int] = field(default_factory=dict)
    # A bit for each LANE_SLOT in use.
    slots: int = 0
    wants: list[Want] = field(default_factory=list)
    written_at: float = 0.0

    def counts(self, other: "Share", key: str) -> bool:
        """Tell whether this run's limit on a key covers the other's jobs."""
        if self.scope == "run":
            return False
        if key.startswith(FIXED) or key in MACHINE_POOLS:
            return self.engine == other.engine
        return self.scope == "machine" or self.repository == other.repository

    def is_suspended(self, now: float) -> bool:
        return not self.killed and now - self.written_at > SUSPENDED_AFTER

    def holds(self, key: str, now: float) -> int:
        # A suspended run's lanes soon end unnoticed. They load nothing then, but what they set up is still there.
        return 0 if is_load(key) and self.is_suspended(now) else self.held.get(key, 0)


def is_load(key: str) -> bool:
    """Tell whether a key only limits the load on the machine, and guards nothing that lanes would collide on."""
    return key == WEIGHT_POOL or key in MACHINE_POOLS


def in_use(run: Share, others: Iterable[Share], key: str, now: float) -> int:
    """Add up what the others hold of a key, as far as `run` counts them."""
    return sum(other.holds(key, now) for other in others if run.counts(other, key))


class Turns:
    """Decides what one run leaves to the waiting jobs of others.

    For each key, the run that holds less of it goes first, and then the one that has waited longer. Once nothing is
    held, no run is ahead of the oldest want on any of its keys, so runs cannot wait for each other in a circle.
    """

    def __init__(self, own: Share) -> None:
        self._own = own
        self._first_seen: dict[tuple[str, float], float] = {}

    def room(self, others: Sequence[Share], now: float) -> dict[str, tuple[int, Share]]:
        """Return how much more this run may take of each key that it must leave room in, and for which run."""
        own, everyone, seen = self._own, [self._own, *others], self._first_seen
        self._first_seen = {}
        room: dict[str, tuple[int, Share]] = {}
        for other in others:
            for want in () if other.is_suspended(now) else other.wants:
                first_seen = self._first_seen[other.name, want.since] = seen.get(
                    (other.name, want.since), now
                )
                spare = {key: most - in_use(other, everyone, key, now) for key, most in want.allows.items()}
                if short := {key: amount for key, amount in spare.items() if amount < 0}:
                    spare = short if _keeps_room(now - first_seen) else {}
                for key, amount in spare.items():
                    ahead = other.counts(own, key) and self._is_ahead(other, want, key)
                    if ahead and (key not in room or amount < room[key][0]):
                        room[key] = amount, other
        return room

    def _is_ahead(self, other: Share, want: Want, key: str) -> bool:
        own = self._own
        since = min((each.since for each in own.wants if key in each.takes), default=math.inf)
        return (other.held.get(key, 0), want.since, other.name) < (own.held.get(key, 0), since, own.name)


def _keeps_room(waited: float) -> bool:
    """Tell whether room is kept now for a job that does not fit yet.

    It may be waiting for a very long lane, so periods with and without room alternate, and double in length.
    """
    return int(waited / _FIRST_WAIT).bit_length() % 2 == 0
