"""`plan`."""

from typing import Annotated, Any

import typer

from dockerlanes.cli.completion import lane_names
from dockerlanes.cli.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.project import open_project, split_names
from dockerlanes.cli.selecting import plan_for, select, show
from dockerlanes.planning.plan import plan_document
from dockerlanes.store.documents import to_json
from dockerlanes.store.source import read_source


@with_flags(*RUN_FLAGS, "changed", "shard", "plan", "file")
def plan(
    flags: Flags,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="Lanes, groups or globs.", autocompletion=lane_names),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
    shards: Annotated[int | None, typer.Option(metavar="N", help="Split the lanes over N machines.")] = None,
    github_output: Annotated[
        bool, typer.Option("--github-output", help="Write the matrix and the needs as step outputs.")
    ] = False,
) -> None:
    """Show what `all` or `run` would do. It takes their flags, needs no Docker and writes nothing.

    Example: dockerlanes plan --live-mode skip --shards 4 --json
    """
    project = open_project(flags)
    planned = plan_for(project, select(project, split_names(names or ()) or project.names_from_environment))
    for_ci: dict[str, Any] = {}
    if shards is not None or github_output:
        from dockerlanes.planning.sharding import shards_document

        for_ci = shards_document(planned, 1 if shards is None else shards)
    if github_output:
        from dockerlanes.reports.outputs import write_outputs

        write_outputs(planned, for_ci["shards"])
    if as_json:
        source = read_source(project.registry.root).model_dump(exclude_none=True)
        print(
            to_json(plan_document(planned, project.access.masker.text) | {"source": source} | for_ci), end=""
        )
    else:
        show(planned, for_ci)
