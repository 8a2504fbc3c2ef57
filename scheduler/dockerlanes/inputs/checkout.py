"""Reads which code a run tests: the commit, the uncommitted changes and the GitHub workflow run."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from dockerlanes.model.results import Source
from dockerlanes.util import hashing, tree
from dockerlanes.util.git import git, split_paths
from dockerlanes.util.store_names import DEFAULT_STORE

_GITHUB = {
    "ref": "GITHUB_REF_NAME",
    "repository": "GITHUB_REPOSITORY",
    "runAttempt": "GITHUB_RUN_ATTEMPT",
    "runId": "GITHUB_RUN_ID",
    "sha": "GITHUB_SHA",
    "workflow": "GITHUB_WORKFLOW",
}


@dataclass(frozen=True)
class Checkout:
    """The tracked files at one moment. A CI job's downloads and outputs are no part of the source."""

    # The repository's folder. A build context or a script may lie outside the project.
    top: Path
    commit: str | None
    # A hash of each file that differs from the commit, by its path from `top`.
    changes: dict[str, str]
    read_at: float

    @property
    def source(self) -> Source:
        return Source(commit=self.commit, changes=hashing.digest(self.changes)[:16] if self.changes else None)

    def changed_since(self) -> list[Path]:
        """List the tracked files that are now other than they were."""
        now = _changes(self.top, self.commit) if self.commit else {}
        return sorted({self.top / path for path, _ in now.items() ^ self.changes.items()})


def read_checkout(root: Path) -> Checkout:
    began = time.time()
    found = git(root, "rev-parse", "--show-cdup", "--verify", "--quiet", "HEAD")
    if found is None:
        return Checkout(root, None, {}, began)
    up, _, commit = found.decode().removesuffix("\n").rpartition("\n")
    top = (root / up).resolve()
    return Checkout(top, commit, _changes(top, commit), began)


def read_source(root: Path) -> Source:
    return read_checkout(root).source


def _changes(top: Path, commit: str) -> dict[str, str]:
    listing = git(top, "diff", "-z", "--name-only", "--no-renames", commit, "--")
    changes = hashing.hashes(
        top, (path for path in split_paths(listing) if f"/{DEFAULT_STORE}/" not in f"/{path}")
    )
    # Of a submodule git names only the folder.
    submodules = [path for path in changes if (top / path / ".git").exists()]
    return changes | {path: str(read_source(top / path)) for path in submodules}


def project_files(root: Path) -> list[str]:
    """List all the project's files that git does not ignore."""
    listing = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return tree.files(root, ["."]) if listing is None else split_paths(listing)


def github_context(product_prefix: str | None = None) -> dict[str, str]:
    names = _GITHUB | {"selectedSha": f"{product_prefix or 'OPENCLAW_'}DOCKER_E2E_SELECTED_SHA"}
    context = {key: os.environ[name] for key, name in names.items() if os.environ.get(name)}
    if (server := os.environ.get("GITHUB_SERVER_URL")) and context.keys() >= {"repository", "runId"}:
        context["runUrl"] = f"{server}/{context['repository']}/actions/runs/{context['runId']}"
    return context
