"""Runs git, and distinguishes a missing repository from a failure."""

import os
import re
import subprocess
from pathlib import Path

from dockerlanes.util.errors import InputError

# Git gives up on these paths although nothing is wrong with the repository.
_UNTRACKABLE_PATH = re.compile(r"not superset of|beyond a symbolic link|outside repository|is in submodule")


def git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """Return what git printed, or None outside a checkout and where its answer is "no" (exit 1).

    Any other failure is an error: without git's answer we would copy ignored files and record no commit.
    """
    command, english = ["git", "--no-optional-locks", *arguments], os.environ | {"LC_ALL": "C"}
    try:
        done = subprocess.run(command, cwd=root, env=english, input=stdin, capture_output=True, check=False)
    except FileNotFoundError:
        if any((folder / ".git").exists() for folder in (root, *root.parents)):
            raise InputError(f"{root} is a git checkout, and there is no git on PATH") from None
        return None
    if not done.returncode:
        return done.stdout
    message = done.stderr.decode(errors="replace").strip()
    if done.returncode == 1 or "not a git repository (or any" in message or _UNTRACKABLE_PATH.search(message):
        return None
    raise InputError(f"`git {arguments[0]}` failed in {root}:\n{message}")


def repository_of(root: Path) -> tuple[Path, str] | None:
    """Return the git folder that a repository's worktrees share, and the place of `root` in its worktree."""
    if not (found := git(root, "rev-parse", "--git-common-dir", "--show-prefix")):
        return None
    common, prefix = os.fsdecode(found).split("\n")[:2]
    return (root / common).resolve(), prefix


def split_paths(listing: bytes | None) -> list[str]:
    """Split git's `-z` output into paths."""
    return [os.fsdecode(path) for path in (listing or b"").split(b"\0") if path]
