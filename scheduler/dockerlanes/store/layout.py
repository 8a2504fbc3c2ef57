"""Where things are stored, and how a file is replaced whole."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

ARTIFACTS = ".artifacts/docker-tests"


class Store:
    """A project's `.artifacts/docker-tests`. Names that start with a dot are never run ids."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / ARTIFACTS
        self.live = self.folder / ".live"
        self.builds = self.folder / ".builds"
        self.caches = self.folder / ".caches"

    def timings(self, configured: str | None) -> Path:
        return self.root / configured if configured else self.folder / "lane-timings.json"

    def create(self) -> None:
        self.live.mkdir(parents=True, exist_ok=True)
        if not (self.folder / ".gitignore").exists():
            write_whole(self.folder / ".gitignore", "*\n")


def write_whole(path: Path, text: str) -> None:
    """No reader ever sees a part of the file."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        draft.write_text(text, encoding="utf-8", errors="replace")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(folder: Path) -> bool:
    """Removes a folder with its read-only parts, and tells whether it is gone."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, inner, _ in os.walk(folder):
            for path in (Path(parent), *(Path(parent, name) for name in inner)):
                if not path.is_symlink():
                    with suppress(OSError):
                        path.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
    return not folder.exists()
