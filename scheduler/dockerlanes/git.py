"""Asks git."""

import os
import subprocess
from pathlib import Path


def git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes | None:
    """What git printed, or None where it failed, as it does outside a checkout or where it is missing."""
    try:
        command = ["git", "--no-optional-locks", *arguments]
        done = subprocess.run(command, cwd=root, input=stdin, capture_output=True, check=False)
    except FileNotFoundError:
        return None
    return done.stdout if done.returncode == 0 else None


def split_paths(listing: bytes | None) -> list[str]:
    """The paths in git's `-z` output."""
    return [os.fsdecode(path) for path in (listing or b"").split(b"\0") if path]
