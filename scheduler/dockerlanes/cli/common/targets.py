"""Reads the targets of `run` and `plan`: names, test files, folders, cases, and the arguments after `--`."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dockerlanes.cli.common.completion import lane_names
from dockerlanes.cli.common.project import Project, split_names
from dockerlanes.cli.common.selection import select
from dockerlanes.planning.selection import Selection
from dockerlanes.util.errors import InputError

_ARGUMENTS = "dockerlanes.arguments"
TargetWords = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="TARGET... [-- ARGS]",
        help="Lanes, groups, globs, test files, folders or FILE::CASE. ARGS go to the lanes' commands.",
        autocompletion=lane_names,
    ),
]


class CommandWithArguments(TyperCommand):
    """Keeps the words after `--` apart from the targets."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_ARGUMENTS] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


def select_targets(
    project: Project,
    context: typer.Context,
    words: Sequence[str],
    shards: int = 1,
    *,
    required: bool = True,
) -> Selection:
    """Select what the command line asks for. With no target that is an error, or what `all` runs."""
    flags, registry, arguments = project.flags, project.registry, context.meta[_ARGUMENTS]
    known = registry.lanes.keys() | registry.groups.keys()
    paths = [word for word in words if word not in known and _is_path(project, word)]
    names = split_names([word for word in words if word not in paths])
    if not (names or paths or flags.file):
        # An empty variable in a CI script must not come to mean every lane.
        if required:
            raise InputError("no lane is named")
        names = project.names_from_environment
    if not (paths or flags.file or arguments) and flags.case is None:
        return select(project, names, shards=shards)
    from dockerlanes.selection.by_target import resolve

    targets = resolve(registry, names, paths, flags.file, flags.case, arguments)
    return select(project, targets.names, targets, shards)


def _is_path(project: Project, word: str) -> bool:
    places = (word, f"{project.registry.root}/{word}")
    return "/" in word or "::" in word or (bool(word) and any(map(os.path.lexists, places)))
