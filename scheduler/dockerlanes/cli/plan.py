"""The `plan` command: shows what a run would do."""

from typing import Annotated

import typer

from dockerlanes.cli.common.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.common.project import open_project
from dockerlanes.cli.common.selection import document_of, plan_for, show
from dockerlanes.cli.common.targets import CommandWithArguments, TargetWords, select_targets
from dockerlanes.model.plan_document import MAX_SHARDS
from dockerlanes.planning.plan import plan_document
from dockerlanes.util.errors import InputError

COMMAND_CLASS = CommandWithArguments


@with_flags(*RUN_FLAGS, "changed", "shard", "plan", "file", "case")
def plan(
    flags: Flags,
    context: typer.Context,
    targets: TargetWords = None,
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
    as_json = as_json or project.wants_plan_json
    count = 1 if shards is None else shards
    if not 1 <= count <= MAX_SHARDS:
        raise InputError(f"--shards takes a number from 1 to {MAX_SHARDS}")
    selection = select_targets(project, context, targets or (), count, required=False)
    planned = plan_for(project, selection, may_reuse=True)
    sharded = shards is not None or github_output
    if not as_json and not sharded:
        show(planned)
        return
    mask, files = project.access.masker.text, planned.selection.files
    document = document_of(project, planned) if as_json else plan_document(planned, mask, files)
    if sharded:
        from dockerlanes.planning.shard_plan import with_shards

        document = with_shards(document, planned, count)
    if github_output:
        from dockerlanes.terminal.github_outputs import write_outputs

        write_outputs(document)
    if as_json:
        print(document.to_json(), end="")
        return
    from dockerlanes.terminal.plan_table import render_shards

    show(planned)
    if document.lanes:
        print(f"\n{render_shards(document)}")
