"""Which code a run tested."""

import os
from pathlib import Path

from dockerlanes.git import git, split_paths
from dockerlanes.store.layout import ARTIFACTS
from dockerlanes.store.results import Source

_GITHUB = {
    "ref": "GITHUB_REF_NAME",
    "repository": "GITHUB_REPOSITORY",
    "runAttempt": "GITHUB_RUN_ATTEMPT",
    "runId": "GITHUB_RUN_ID",
    "sha": "GITHUB_SHA",
    "workflow": "GITHUB_WORKFLOW",
}


def read_source(root: Path) -> Source:
    """Changes are those to files that git tracks: a CI job's downloads and outputs are no other source."""
    found = git(root, "rev-parse", "--show-cdup", "--verify", "HEAD")
    if found is None:
        return Source()
    up, _, commit = found.decode().removesuffix("\n").rpartition("\n")
    # Of the whole repository, since a build context or a script may lie outside the project.
    listing = git(root / up, "diff", "-z", "--name-only", "--no-renames", "HEAD", "--")
    changed = [path for path in split_paths(listing) if f"/{ARTIFACTS}/" not in f"/{path}"]
    if not changed:
        return Source(commit=commit)
    from dockerlanes import tree

    return Source(commit=commit, changes=tree.digest(tree.hashes(root / up, changed))[:16])


def github_context() -> dict[str, str]:
    context = {key: os.environ[name] for key, name in _GITHUB.items() if os.environ.get(name)}
    if (server := os.environ.get("GITHUB_SERVER_URL")) and context.keys() >= {"repository", "runId"}:
        context["runUrl"] = f"{server}/{context['repository']}/actions/runs/{context['runId']}"
    return context
