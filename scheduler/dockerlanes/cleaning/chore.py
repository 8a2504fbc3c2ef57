"""What `clean` was asked to do, and its account of what it did."""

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
class Chore:
    store: Store
    warn: Callable[[str], None]
    dry_run: bool = False
    runs: OldRuns | None = None
    builds: bool = False
    caches: bool = False
    # The current builds too, and the timings.
    everything: bool = False
    removed: list[str] = field(default_factory=list)
    stuck: list[str] = field(default_factory=list)

    def settle(self, what: object, problem: str | None = None) -> None:
        if problem:
            self.stuck.append(f"{what}: {problem}")
        else:
            self.removed.append(str(what))
