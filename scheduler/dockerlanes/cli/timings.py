"""The `timings` command: analyses a stored run, or a timings file."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from pydantic import RootModel

from dockerlanes.analysis.baseline import Baseline, Figure, changes_from, figures_of
from dockerlanes.analysis.run_analysis import RunAnalysis, combine_runs
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import Project, open_project, say, warn
from dockerlanes.cli.common.run_argument import Repo, find_or_download
from dockerlanes.cli.common.store import RUN_HELP, find_store
from dockerlanes.evidence.measurements import LANE_TIME, PEAK_MEMORY
from dockerlanes.model.jobs import TAIL_SLOTS, WEIGHT_POOL
from dockerlanes.model.timings import Timings
from dockerlanes.reports import timings_json as data
from dockerlanes.reports.run_list import is_timings_file
from dockerlanes.store.journal import JOURNAL
from dockerlanes.store.json_files import read_document, to_json
from dockerlanes.store.layout import Store
from dockerlanes.store.plans import read_run_plan
from dockerlanes.store.runs import read_runs
from dockerlanes.store.timings import read_timings
from dockerlanes.terminal import timings_tables as text
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list, one_line

_Keys = RootModel[dict[str, object]]


@with_flags("timings_file")
def timings(
    flags: Flags,
    run: Annotated[str, typer.Argument(metavar="RUN", help=f"{RUN_HELP} Or a timings file.")] = "latest",
    compare: Annotated[
        str | None, typer.Option(metavar="BASE", help="An earlier run, or the saved output of --json.")
    ] = None,
    fail_over: Annotated[
        str | None,
        typer.Option(metavar="N%", help="Exit 1 if a measurement is this much above BASE's, or is missing."),
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Show this many rows in each table.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every lane.")] = False,
    repo: Repo = None,
) -> None:
    """Show where a run's time went, and what would shorten it.

    Example: dockerlanes timings latest --top 20
    """
    percent, store = _percent(fail_over, compare), find_store(flags)
    path = find_or_download(store, run, repo)
    if is_timings_file(path) and not compare:
        learned = _read(path)
        if as_json:
            print(
                to_json({"version": 1, **data.usual_document(learned), **data.trends_document(learned)}),
                end="",
            )
        else:
            _print([text.render_usual(learned, top), *text.render_trends(learned, top)])
        return
    analysis = _analyse(path)
    before, figures = _base(find_or_download(store, compare, repo)) if compare else (None, [])
    if percent is not None and not figures:
        raise InputError(f"{compare} has no lane that ran and passed, so there is nothing to compare with")
    changes = changes_from(figures, analysis.summary)
    over = [each for each in changes if percent is not None and each.exceeds(percent)]
    unchecked = {each.lane for each in figures_of(analysis.summary)} - {each.lane for each in figures}
    if percent is not None and unchecked:
        warn(
            f"the baseline has no figures for {one_line(name_list(sorted(unchecked)))}, so nothing is checked there"
        )
    if compare and not as_json:
        lanes = text.render_comparison(before, analysis, top) if before else []
        shown = [each for each in changes if not before or each.before.name not in (LANE_TIME, PEAK_MEMORY)]
        _print([*lanes, text.render_changes("Medians", shown, top)])
    else:
        project = None
        with suppress(InputError):
            project = open_project(flags)
        learned, pinned = _read(_timings_file(flags, store, project, path)), _pinned(analysis, project)
        if as_json:
            document = {"version": 1, **data.run_document(analysis, pinned), **data.trends_document(learned)}
            if compare:
                document["compared"] = (data.comparison_document(before, analysis) if before else {}) | {
                    "measurements": list(map(data.change_document, changes)),
                    "regressions": list(map(data.change_document, over)),
                }
            print(to_json(document), end="")
        else:
            _print([*text.render_run(analysis, pinned, top), *text.render_trends(learned, top)])
    if over:
        say(text.render_changes(f"Missing, or {fail_over} or more above the baseline", over, len(over)))
        raise typer.Exit(1)


def _percent(typed: str | None, compare: str | None) -> float | None:
    if typed is None:
        return None
    if not compare:
        raise InputError("--fail-over needs --compare")
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?%", typed):
        raise InputError("--fail-over takes a percentage, such as 20%")
    return float(typed[:-1])


def _base(path: Path) -> tuple[RunAnalysis | None, list[Figure]]:
    """Read what a run is compared with: another run, or what `timings --json` printed."""
    keys = read_document(path, _Keys, "a baseline").root if path.is_file() and path.name != JOURNAL else {}
    if "boundBy" in keys:
        if "measurements" not in keys:
            raise InputError(f"{path} has no measurements; save `timings RUN --json` again with this version")
        return None, read_document(path, Baseline, "a baseline").measurements
    before = _analyse(path)
    return before, figures_of(before.summary)


def _analyse(path: Path) -> RunAnalysis:
    first, *others = runs = read_runs(path, warn)
    if others:
        return RunAnalysis(f"{len(runs)} runs together", combine_runs([run.summary for run in runs]))
    return RunAnalysis(first.id, first.summary, read_run_plan(first.folder))


def _timings_file(flags: Flags, store: Store, project: Project | None, run: Path) -> Path:
    if given := flags.settings.get("timings-file"):
        return Path(given)
    default = store.timings(None)
    if run.absolute().is_relative_to(store.folder) and store.downloads not in run.parents:
        return store.timings(project.options.timings_file) if project else default
    # A run from elsewhere has its own history, if any, and not this project's.
    folder = run.absolute().parent if run.is_file() else run.absolute()
    return folder / default.name if (folder / default.name).exists() else folder.parent / default.name


def _read(path: Path) -> Timings:
    learned = read_timings(path)
    if learned.damage:
        warn(learned.damage)
    return learned


def _pinned(analysis: RunAnalysis, project: Project | None) -> set[str]:
    """Find the limits that were set explicitly, and so do not follow `--parallelism`."""
    typed = analysis.summary.options.settings
    weight = project and (project.options.weight_limit or project.registry.pools.get(WEIGHT_POOL))
    tail = project and project.options.tail_parallelism
    limits = {WEIGHT_POOL: weight or "weight-limit" in typed, TAIL_SLOTS: tail or TAIL_SLOTS in typed}
    return {pool for pool, is_set in limits.items() if is_set}


def _print(paragraphs: list[str]) -> None:
    print("\n\n".join(filter(None, paragraphs)))
