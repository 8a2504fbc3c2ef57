"""`merge`."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.cli.flags import Flags, with_flags
from dockerlanes.cli.project import find_project, given_registry, open_project, say, warn
from dockerlanes.errors import InputError
from dockerlanes.planning.merge import merge as merge_runs
from dockerlanes.planning.saved import read_plan
from dockerlanes.registry.files import Location
from dockerlanes.reports import github, narration
from dockerlanes.reports.files import write_results
from dockerlanes.reports.merged import gather, learn_once
from dockerlanes.store.layout import Store
from dockerlanes.store.runs import PLAN, create_run_folder, find_run, read_runs
from dockerlanes.store.source import github_context
from dockerlanes.text import plain


@with_flags("run_id", "log_dir", "timings", "timings_file", "allow_failures")
def merge(
    flags: Flags,
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs, or folders of downloaded runs.")],
    plan: Annotated[Path, typer.Option(metavar="FILE", help="The plan that the runs carried out.")],
) -> None:
    """Join the runs of a plan's shards into one run with one verdict.

    Example: dockerlanes merge downloads --plan plan.json
    """
    saved, location = read_plan(plan), _location(flags)
    store = Store(location.root)
    merged = merge_runs(saved, [each for run in runs for each in read_runs(find_run(store, run), warn)])
    project = open_project(flags, location, stored_matrix=merged.summary.options.matrix)
    if location.files:
        saved.check_registry(project.registry)
    options = project.options
    store.create()
    run_id, folder = create_run_folder(store, options.run_id, options.log_dir)
    shutil.copyfile(plan, folder / PLAN)
    summary = gather(merged, folder, project.registry_arguments)
    # The results come from any of the workflow's attempts.
    context = {key: value for key, value in github_context().items() if key != "runAttempt"}
    summary = summary.model_copy(update={"run_id": run_id, "github": context})
    write_results(folder, summary)
    if options.timings:
        learn_once(store.timings(options.timings_file), summary, warn)
    text = "\n".join(
        line.text for line in narration.closing_lines(summary, folder, project.registry_arguments)
    )
    if os.environ.get("GITHUB_ACTIONS") == "true":
        text = github.announce(summary, folder, options.failure_tail_lines) + github.inert(text)
    say(plain(text).lstrip("\n"))
    raise typer.Exit(summary.exit_code(allow_failures=options.allow_failures))


def _location(flags: Flags) -> Location:
    """The job that merges needs no checkout."""
    try:
        return find_project(flags)
    except InputError:
        if given_registry(flags):
            raise
        return Location(Path.cwd(), [])
