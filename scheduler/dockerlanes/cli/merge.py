"""The `merge` command: joins the runs of a plan's shards into one."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.analysis.merge import merge as merge_runs
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import find_project, given_registry, open_project, say, warn
from dockerlanes.cli.common.store import find_store
from dockerlanes.inputs.checkout import github_context
from dockerlanes.registry.files import Location
from dockerlanes.reports.merged_run import copy_results, record_new_timings
from dockerlanes.reports.result_files import write_results
from dockerlanes.store.plans import check_registry, read_plan
from dockerlanes.store.runs import PLAN, create_run_folder, find_run, read_runs
from dockerlanes.terminal import github, messages
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import plain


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
    store = find_store(flags)
    merged = merge_runs(saved, [each for run in runs for each in read_runs(find_run(store, run), warn)])
    project = open_project(flags, location, stored_matrix=merged.summary.options.matrix)
    if location.files:
        check_registry(saved, project.registry)
    options = project.options
    store.create()
    run_id, folder = create_run_folder(store, options.run_id, options.log_dir)
    shutil.copyfile(plan, folder / PLAN)
    summary = copy_results(merged, folder, project.registry_arguments)
    # The results come from any of the workflow's attempts.
    context = github_context(options.product_prefix)
    context.pop("runAttempt", None)
    summary = summary.model_copy(update={"run_id": run_id, "github": context})
    write_results(folder, summary)
    if options.timings:
        record_new_timings(store.timings(options.timings_file), summary, warn)
    lines = messages.closing_lines(summary, folder, project.registry_arguments)
    text = "\n".join(line.text for line in lines)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        text = github.publish_summary(summary, folder, options.failure_tail_lines) + github.escape_commands(
            text
        )
    say(plain(text).lstrip("\n"))
    raise typer.Exit(summary.exit_code(allow_failures=options.allow_failures))


def _location(flags: Flags) -> Location:
    """Find the project, or do without: the CI job that merges needs no checkout."""
    try:
        return find_project(flags)
    except InputError:
        if given_registry(flags):
            raise
        return Location(Path.cwd(), [])
