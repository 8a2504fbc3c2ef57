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
from dockerlanes.reports import github, verdict
from dockerlanes.reports.files import write_results
from dockerlanes.reports.text import one_line, some
from dockerlanes.store.layout import Store
from dockerlanes.store.merged import gather, learn_once
from dockerlanes.store.results import Summary
from dockerlanes.store.runs import PLAN, create_run_folder, find_run, read_runs
from dockerlanes.store.source import github_context

_MOST_LISTED = 50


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
    _tell(summary, folder, options.failure_tail_lines)
    raise typer.Exit(
        3 if summary.leftovers else int(summary.status != "passed" and not options.allow_failures)
    )


def _location(flags: Flags) -> Location:
    """The job that merges needs no checkout."""
    try:
        return find_project(flags)
    except InputError:
        if given_registry(flags):
            raise
        return Location(Path.cwd(), [])


def _tell(summary: Summary, folder: Path, tail_lines: int) -> None:
    details = [f"reason: {one_line(summary.reason)}"] if summary.reason else []
    details += [f"{problem.title} ({problem.reason})" for problem in verdict.problems(summary)[:_MOST_LISTED]]
    details += [f"{one_line(lane.name)}: flaky" for lane in verdict.flaky_lanes(summary)[:_MOST_LISTED]]
    details += [
        f"{verdict.words(outcome)} ({reason}): {some(names, 8)}"
        for outcome, reason, names in verdict.absence_groups(summary)[:_MOST_LISTED]
    ]
    details += [f"could not remove: {one_line(leftover)}" for leftover in summary.leftovers]
    text = "\n".join([verdict.headline(summary), *(f"  {line}" for line in details), f"Results: {folder}"])
    if os.environ.get("GITHUB_ACTIONS") == "true":
        text = github.announce(summary, folder, tail_lines) + github.inert(text)
    say(text)
