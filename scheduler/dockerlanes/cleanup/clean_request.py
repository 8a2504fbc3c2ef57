"""What `clean` was asked to do, and what it did."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from dockerlanes.store.layout import Store


@dataclass(frozen=True)
class OldRuns:
    keep_last: int = 0
    older_than: float | None = None
    # Folders that `--log-dir` named go too, not only the store's links to them.
    log_dirs: bool = False


@dataclass
class CleanRequest:
    store: Store
    warn: Callable[[str], None]
    dry_run: bool = False
    runs: OldRuns | None = None
    builds: bool = False
    caches: bool = False
    # The current builds too, and the timings.
    everything: bool = False
    # Reusable passes are removed from this folder once they are this old.
    reuse_dir: str | None = None
    reuse_max_age: float = math.inf
    # What was removed, and what could not be, with the reason.
    removed: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)

    def record(self, what: object, problem: str | None = None) -> None:
        if problem:
            self.stuck.append(f"{what}: {problem}")
        else:
            self.removed.append(str(what))
