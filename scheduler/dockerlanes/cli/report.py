"""The `report` command: renders a stored run."""

import importlib
import sys
from typing import Annotated, Literal

import typer

from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import warn
from dockerlanes.cli.common.run_argument import Repo, from_github
from dockerlanes.cli.common.store import RUN_HELP, find_store
from dockerlanes.store.runs import find_run, read_runs
from dockerlanes.util.errors import InputError


@with_flags()
def report(
    flags: Flags,
    run: Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)] = "latest",
    form: Annotated[
        Literal["html", "junit", "markdown"],
        typer.Option("--format", case_sensitive=False, help="The format to print."),
    ] = "markdown",
    repo: Repo = None,
) -> None:
    """Print a stored run as HTML, JUnit XML or Markdown.

    Example: dockerlanes report latest --format junit
    """
    store = find_store(flags)
    download = from_github(store, run, repo)
    first, *others = [download.joined()] if download else read_runs(find_run(store, run), warn)
    if others:
        # Only the plan can tell whether a shard is missing.
        raise InputError(
            f"{run} holds {len(others) + 1} runs: name one, or join them with `dockerlanes merge`"
        )
    renderer = importlib.import_module(f"dockerlanes.reports.{form}")
    sys.stdout.buffer.write(renderer.render(first.summary, first.folder).encode(errors="replace"))
