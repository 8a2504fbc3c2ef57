"""A run's lock and labels, which say who owns what the run creates and whether that owner is dead."""

import fcntl
import hashlib
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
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
WATCHDOG_LOCK = "watchdog"
UP_RECORD = "up.json"
_IOREG = "/usr/sbin/ioreg"


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""


@cache
def machine() -> str:
    """Return the id of this machine. A Mac's host name follows the network, so there it is the hardware's."""
    hardware = _mac_hardware_id() if sys.platform == "darwin" else None
    return _short_hash(hardware or f"{socket.gethostname()} {_read('/etc/machine-id')}")


def _mac_hardware_id() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output([_IOREG, "-rd1", "-c", "IOPlatformExpertDevice"], errors="replace")
        if found := re.search(r'"IOPlatformUUID" = "(.+)"', listing):
            return found[1]
    return None


def checkout(root: Path) -> str:
    """Return the id of this checkout on this machine. Images and caches are labelled with it."""
    return _short_hash(f"{machine()} {root}")


@cache
def _process_space() -> str:
    """Identify this boot and pid namespace, within which a process id means one thing."""
    namespace = ""
    with suppress(OSError):
        namespace = str(Path("/proc/self/ns/pid").readlink())
    return _short_hash(_read("/proc/sys/kernel/random/boot_id") + namespace)


@dataclass
class _Held:
    """What the run's own process knows of its lock's folder, so that it can write the folder again."""

    guard: threading.Lock = field(default_factory=threading.Lock)
    # Set while this process holds the lock.
    locks: ExitStack | None = None
    links: dict[Path, Path] = field(default_factory=dict)
    uses: set[str] = field(default_factory=set)
    was_deleted: bool = False


@dataclass(frozen=True)
class RunLock:
    """A run's folder under `.live`. Its lock is held for as long as the run's process lives."""

    store: Store
    name: str
    _held: _Held = field(default_factory=_Held, compare=False, repr=False)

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
    def docker_marker(self) -> Path:
        """Exists once the run may have created something in Docker."""
        return self.folder / "docker"

    @property
    def standby_marker(self) -> Path:
        """Exists while the run is only being made ready, so that its folder holds no result."""
        return self.folder / "standby"

    @property
    def up_record(self) -> Path:
        return self.folder / UP_RECORD

    @property
    def is_up(self) -> bool:
        """The run has left a lane up. It lives on without a process, until `down`."""
        return self.up_record.exists()

    def private_folder(self, parent: Path | None = None) -> Path:
        """Return the folder behind `private`. The first call makes it, by default in TMPDIR."""
        self.restore()
        with self._held.guard:
            if not self.private.is_symlink():
                made = tempfile.mkdtemp(prefix=f"dockerlanes-{self.token}-", dir=parent)
                self._link(self.private, Path(made))
        return self.private.resolve()

    def link_run(self, folder: Path) -> None:
        self._link(self.run_folder, folder)

    def _link(self, link: Path, target: Path) -> None:
        self._held.links[link] = target
        with suppress(FileExistsError):
            link.symlink_to(target)

    def restore(self) -> bool:
        """Write the lock's folder again if it is gone, as after `git clean`. Return whether it has ever been gone."""
        held = self._held
        with held.guard:
            if held.locks and not self.lock.exists():
                held.was_deleted = True
                self.store.create()
                self.folder.mkdir(mode=0o700, exist_ok=True)
                # Locked before it has its name, since a free lock proves a death.
                held.locks.enter_context(locked(temporary := self.folder / "new-lock"))
                temporary.rename(self.lock)
                for link, target in list(held.links.items()):
                    self._link(link, target)
                self._write_uses(list(held.uses))
                # Nothing says any more whether it used Docker.
                self.docker_marker.touch()
        return held.was_deleted

    def labels(self, run_id: str) -> dict[str, str]:
        return {
            RUN_LABEL: run_id,
            OWNER_LABEL: self.owner,
            LOCK_LABEL: str(self.lock),
            _PROCESS_LABEL: f"{_process_space()}:{os.getpid()}",
        }

    def use(self, build: str) -> None:
        """Protect an image tag, a package folder or a cache from pruning while this run lives.

        It waits for as long as `clean` is pruning, so call it in a thread.
        """
        self.restore()
        if build not in self._held.uses:
            with locked(self.store.pruning, shared=True):
                self._write_uses([build])
            self._held.uses.add(build)

    def _write_uses(self, builds: Iterable[str]) -> None:
        with (self.folder / "uses").open("ab") as uses:
            uses.write(os.fsencode("".join(f"{build}\n" for build in builds)))

    def is_dead(self) -> bool:
        """Tell whether the run is proven dead."""
        try:
            return _has_ended(self.lock)
        except OSError:
            return False


@contextmanager
def new_run_lock(store: Store) -> Iterator[RunLock]:
    # The name carries the checkout, so that a copy of this folder elsewhere is never taken for a dead run.
    held = _Held()
    run_lock = RunLock(store, f"{checkout(store.root)}-{secrets.token_hex(5)}", held)
    temporary = store.live / f".{run_lock.name}"
    temporary.mkdir(mode=0o700)
    with locked(temporary / run_lock.lock.name), ExitStack() as held.locks:
        temporary.rename(run_lock.folder)
        try:
            yield run_lock
        finally:
            held.locks = None


def run_locks(store: Store) -> list[RunLock]:
    return [RunLock(store, folder.name) for folder in sorted(store.live.glob(f"{checkout(store.root)}-*"))]


def in_use(store: Store) -> set[str]:
    """Return the builds that live runs use, also runs that see the store under another path."""
    return {line for each in live_run_locks(store) for line in _read(str(each.folder / "uses")).splitlines()}


def live_run_locks(store: Store) -> list[RunLock]:
    """List the locks of all runs that are not proven dead."""
    every = (RunLock(store, folder.name) for folder in store.live.glob("[!.]*"))
    return [run_lock for run_lock in every if not run_lock.is_dead()]


def try_lock(descriptor: int, mode: int) -> bool:
    """Take a lock unless another holds it, and tell whether that succeeded."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(lock: Path) -> bool:
    """Tell whether a process holds the lock. Raise OSError where it cannot be opened."""
    with lock.open() as file:
        return not try_lock(file.fileno(), fcntl.LOCK_SH)


def _has_ended(lock: Path) -> bool:
    # In this order: `up` writes its record before it lets go of the lock.
    return not is_held(lock) and not (lock.parent / UP_RECORD).exists()


def is_abandoned(labels: Mapping[str, str]) -> bool:
    """Tell whether the owner is dead and has no watchdog, which would still copy its artifacts out."""
    with suppress(OSError):
        if is_held(Path(labels.get(LOCK_LABEL, "")).parent / WATCHDOG_LOCK):
            return False
    return owner_is_dead(labels)


def owner_is_dead(labels: Mapping[str, str]) -> bool:
    """Tell whether the owner is proven dead: it is of this machine, and its lock is free or its process is gone."""
    if not labels.get(OWNER_LABEL, "").startswith(f"{machine()}:"):
        return False
    try:
        return _has_ended(Path(labels.get(LOCK_LABEL, "")))
    except FileNotFoundError:
        import psutil

        # Its checkout was cleaned or deleted, which can also happen under a live run.
        space, _, pid = labels.get(_PROCESS_LABEL, "").partition(":")
        return space == _process_space() and pid.isdigit() and not psutil.pid_exists(int(pid))
    except OSError:
        return False
