"""Tells a RUN that is on GitHub from one that is here."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dockerlanes.cli.common.project import say
from dockerlanes.store.layout import Store
from dockerlanes.store.runs import find_run, run_folders

if TYPE_CHECKING:
    from dockerlanes.cli.common.github_runs import Download

Repo = Annotated[
    str | None,
    typer.Option(metavar="OWNER/REPO", help="The repository, where RUN is a GitHub Actions run's number."),
]


def from_github(store: Store, run: str | None, repo: str | None) -> "Download | None":
    """Download RUN if it is a URL, or a number that comes with `--repo` or that no run here has."""
    if not run or not re.fullmatch(r"[0-9]+|https?://.*", run):
        return None
    if run.isdecimal() and repo is None:
        if Path(run).exists() or any(each.name.startswith(run) for each in run_folders(store)):
            return None
        say(f"no run {run!r} in {store.folder}; asking GitHub")
    from dockerlanes.cli.common.github_runs import download
    from dockerlanes.clients.github import WorkflowRun

    return download(store, WorkflowRun.parse(run, repo))


def find_or_download(store: Store, run: str, repo: str | None) -> Path:
    return found.folder if (found := from_github(store, run, repo)) else find_run(store, run)
