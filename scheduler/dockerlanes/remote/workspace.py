"""The folder on the other machine in which a checkout's runs take place. Nothing outside it is ever removed."""

import fcntl
import itertools
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from dockerlanes.remote.on_exit import guarded
from dockerlanes.remote.protocol import GIVEN, PACK, RUN, TREE
from dockerlanes.store.layout import remove_tree
from dockerlanes.store.run_lock import try_lock
from dockerlanes.util.errors import StoreError
from dockerlanes.util.git import git

# It shows that we made the folder, and is locked while a run uses it.
_MARKER = ".dockerlanes-workspace"
_MEMORY = Path("/dev/shm")
_FORGET = f'cd {TREE} && xargs -0 rm -f -- 2>/dev/null <"$1/ignored"; rm -rf "$1"'


class Workspace:
    def __init__(self, folder: Path, private: Path) -> None:
        self.folder, self.tree = folder, folder / TREE
        # For the providers' files.
        self.home = private / "home"
        self._private = private

    @property
    def commit(self) -> str | None:
        with suppress(OSError):
            return (self.tree / ".git/shallow").read_text().strip()
        return None

    def prepare(self, wanted: Collection[str], ignored: Collection[str]) -> None:
        """Remove all that earlier runs left in the tree and that is not about to be sent."""
        (self._private / "ignored").write_bytes(b"".join(os.fsencode(f"{path}\0") for path in ignored))
        parents = {str(parent) for path in wanted for parent in PurePosixPath(path).parents}
        stale, pending = [self.folder / GIVEN, self.folder / RUN], [""]
        for prefix in pending:
            for entry in (self.tree / prefix).iterdir():
                path, is_folder = prefix + entry.name, entry.is_dir() and not entry.is_symlink()
                if is_folder and path in parents:
                    pending.append(f"{path}/")
                elif path != ".git" and (is_folder or path not in wanted):
                    stale.append(entry)
        for each in stale:
            _remove(each)
        (self.folder / GIVEN).mkdir()

    def check_out(self, commit: str | None) -> None:
        """Make the tree a repository of this one commit, so that git answers there as it does here."""
        repository = self.tree / ".git"
        if not commit or commit != self.commit:
            _remove(repository)
            if not commit:
                return
            git(self.tree, "init", "--quiet", *(["--object-format=sha256"] if len(commit) > 40 else []))
            git(self.tree, "index-pack", "--stdin", stdin=(self.folder / GIVEN / PACK).read_bytes())
            (repository / "shallow").write_text(f"{commit}\n")
        (repository / "HEAD").write_text(f"{commit}\n")
        git(self.tree, "reset", "--quiet")


def _remove(path: Path) -> None:
    if not remove_tree(path):
        raise StoreError(f"cannot remove {path}, which an earlier run left")


@contextmanager
def open_workspace(checkout: str) -> Iterator[Workspace]:
    """Take the checkout's first free workspace. Credentials and ignored files leave it however the run ends."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "dockerlanes-remote"
    base.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = base / f"{checkout}-{number}"
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            (folder / _MARKER).touch()
        if folder.is_symlink() or not (folder / _MARKER).exists():
            continue
        with (folder / _MARKER).open("a") as lock:
            if not try_lock(lock.fileno(), fcntl.LOCK_EX):
                continue
            (folder / TREE).mkdir(exist_ok=True)
            private = tempfile.mkdtemp(
                prefix="dockerlanes-remote-", dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None
            )
            with guarded(_FORGET, [private], cwd=folder, holding=lock):
                yield Workspace(folder, Path(private))
            return
