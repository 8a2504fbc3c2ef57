"""Who owns what a run creates, and how to tell that the owner is dead."""

import fcntl
import hashlib
import os
import secrets
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from dockerlanes.store.layout import Store, locked

RUN_LABEL = "dockerlanes.run"
OWNER_LABEL = "dockerlanes.owner"
JOB_LABEL = "dockerlanes.job"
LANE_LABEL = "dockerlanes.lane"
PROJECT_LABEL = "dockerlanes.project"
LOCK_LABEL = "dockerlanes.lock"
_PROCESS_LABEL = "dockerlanes.process"


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""


@cache
def machine() -> str:
    return _short_hash(f"{socket.gethostname()} {_read('/etc/machine-id')}")


def checkout(root: Path) -> str:
    """Names this checkout on this machine. Images and caches are marked with it."""
    return _short_hash(f"{machine()} {root}")


@cache
def _process_space() -> str:
    """Within it a process id means one thing: this boot and this pid namespace."""
    namespace = ""
    with suppress(OSError):
        namespace = str(Path("/proc/self/ns/pid").readlink())
    return _short_hash(_read("/proc/sys/kernel/random/boot_id") + namespace)


@dataclass(frozen=True)
class Claim:
    """A run's folder under `.live`. Its lock is held for as long as the run's process lives."""

    store: Store
    name: str

    @property
    def token(self) -> str:
        return self.name.rpartition("-")[2]

    @cached_property
    def folder(self) -> Path:
        return self.store.live / self.name

    @cached_property
    def owner(self) -> str:
        return f"{machine()}:{checkout(self.store.root)}:{self.token}"

    @property
    def lock(self) -> Path:
        return self.folder / "lock"

    @property
    def run_folder(self) -> Path:
        """A link to the run's results."""
        return self.folder / "run"

    @property
    def private(self) -> Path:
        """A link to a temporary folder for credentials, which must not lie where CI collects artifacts."""
        return self.folder / "private"

    @property
    def docker_mark(self) -> Path:
        """Exists once the run may have created something in Docker."""
        return self.folder / "docker"

    def private_folder(self) -> Path:
        if not self.private.is_symlink():
            self.private.symlink_to(tempfile.mkdtemp(prefix=f"dockerlanes-{self.token}-"))
        return self.private.resolve()

    def labels(self, run_id: str) -> dict[str, str]:
        return {
            RUN_LABEL: run_id,
            OWNER_LABEL: self.owner,
            LOCK_LABEL: str(self.lock),
            _PROCESS_LABEL: f"{_process_space()}:{os.getpid()}",
        }

    def use(self, build: str) -> None:
        """Protects an image tag, a package folder or a cache from pruning while this run lives."""
        with locked(self.store.pruning, shared=True), (self.folder / "uses").open("ab") as uses:
            uses.write(os.fsencode(f"{build}\n"))

    def is_dead(self) -> bool:
        """True only on proof."""
        try:
            return not is_held(self.lock)
        except OSError:
            return False


@contextmanager
def new_claim(store: Store) -> Iterator[Claim]:
    # The name carries the checkout, so that a copy of this folder elsewhere is never taken for a dead run.
    claim = Claim(store, f"{checkout(store.root)}-{secrets.token_hex(5)}")
    draft = store.live / f".{claim.name}"
    draft.mkdir(mode=0o700)
    with locked(draft / claim.lock.name):
        draft.rename(claim.folder)
        yield claim


def claims(store: Store) -> list[Claim]:
    return [Claim(store, folder.name) for folder in sorted(store.live.glob(f"{checkout(store.root)}-*"))]


def in_use(store: Store) -> set[str]:
    """Also by runs that know this folder under another path, as from a development container."""
    return {line for claim in live_claims(store) for line in _read(str(claim.folder / "uses")).splitlines()}


def live_claims(store: Store) -> list[Claim]:
    """All that are not proven dead."""
    return [
        claim for folder in store.live.glob("[!.]*") if not (claim := Claim(store, folder.name)).is_dead()
    ]


def is_held(lock: Path) -> bool:
    """Raises OSError where the lock cannot be opened."""
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def owner_is_dead(labels: Mapping[str, str]) -> bool:
    """True only on proof: the owner is of this machine, and its lock is free or its process is gone."""
    if not labels.get(OWNER_LABEL, "").startswith(f"{machine()}:"):
        return False
    try:
        return not is_held(Path(labels.get(LOCK_LABEL, "")))
    except FileNotFoundError:
        # Its checkout was cleaned or deleted, which can also happen under a live run.
        space, _, pid = labels.get(_PROCESS_LABEL, "").partition(":")
        return space == _process_space() and pid.isdigit() and not _exists(int(pid))
    except OSError:
        return False


def _exists(pid: int) -> bool:
    import psutil

    return psutil.pid_exists(pid)
