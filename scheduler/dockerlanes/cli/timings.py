"""`timings`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.cli.flags import Flags, with_flags
from dockerlanes.cli.project import Project, open_project, warn
from dockerlanes.cli.stores import RUN_HELP, find_store
from dockerlanes.dispatch.jobs import TAIL_SLOTS, WEIGHT_POOL
from dockerlanes.errors import InputError
from dockerlanes.planning.planned import Planned, read_planned
from dockerlanes.planning.review import Review, together
from dockerlanes.reports import timings as text
from dockerlanes.reports import timings_json as data
from dockerlanes.reports.overview import is_timings_file
from dockerlanes.store.documents import to_json
from dockerlanes.store.layout import Store
from dockerlanes.store.runs import find_run, read_runs
from dockerlanes.store.timings import Timings, read_timings


@with_flags("timings_file")
def timings(
    flags: Flags,
    run: Annotated[str, typer.Argument(metavar="RUN", help=f"{RUN_HELP} Or a timings file.")] = "latest",
    compare: Annotated[
        str | None, typer.Option(metavar="RUN", help="An earlier run to set beside it.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="The rows of each table.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every lane.")] = False,
) -> None:
    """Show where a run's time went, and what would shorten it.

    Example: dockerlanes timings latest --top 20
    """
    store = find_store(flags)
    path = find_run(store, run)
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
    reviewed = _review(path)
    before = _review(find_run(store, compare)) if compare else None
    if before and not as_json:
        _print(text.render_comparison(before, reviewed, top))
        return
    project = None
    with suppress(InputError):
        project = open_project(flags)
    learned, pinned = _read(_timings_file(flags, store, project, path)), _pinned(reviewed, project)
    if as_json:
        document = {"version": 1, **data.run_document(reviewed, pinned), **data.trends_document(learned)}
        compared = {"compared": data.comparison_document(before, reviewed)} if before else {}
        print(to_json(document | compared), end="")
    else:
        _print([*text.render_run(reviewed, pinned, top), *text.render_trends(learned, top)])


def _review(path: Path) -> Review:
    first, *others = runs = read_runs(path, warn)
    if others:
        return Review(f"{len(runs)} runs together", together([run.summary for run in runs]), Planned())
    return Review(first.id, first.summary, read_planned(first.folder))


def _timings_file(flags: Flags, store: Store, project: Project | None, run: Path) -> Path:
    if given := flags.settings.get("timings-file"):
        return Path(given)
    default = store.timings(None)
    if run.absolute().is_relative_to(store.folder):
        return store.timings(project.options.timings_file) if project else default
    # A run from elsewhere has its own history, if any, and not this project's.
    folder = run.absolute().parent if run.is_file() else run.absolute()
    return folder / default.name if (folder / default.name).exists() else folder.parent / default.name


def _read(path: Path) -> Timings:
    learned = read_timings(path)
    if learned.damage:
        warn(learned.damage)
    return learned


def _pinned(reviewed: Review, project: Project | None) -> set[str]:
    typed = reviewed.summary.options.settings
    weight = project and (project.options.weight_limit or project.registry.pools.get(WEIGHT_POOL))
    tail = project and project.options.tail_parallelism
    limits = {WEIGHT_POOL: weight or "weight-limit" in typed, TAIL_SLOTS: tail or TAIL_SLOTS in typed}
    return {pool for pool, is_set in limits.items() if is_set}


def _print(paragraphs: list[str]) -> None:
    print("\n\n".join(filter(None, paragraphs)))
