"""`build`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.builds.export import Export
from dockerlanes.cli.completion import lane_names
from dockerlanes.cli.flags import Flags, with_flags
from dockerlanes.cli.project import Project, open_project, say, split_names
from dockerlanes.cli.running import carry_out
from dockerlanes.cli.selecting import select
from dockerlanes.errors import InputError
from dockerlanes.planning.plan import make_build_plan
from dockerlanes.registry.loading import matching
from dockerlanes.registry.problems import unknown
from dockerlanes.text import counted

_FLAGS = (
    *("build_parallelism", "pull", "build", "dry_run", "preflight", "fail_fast", "verbose", "deadline"),
    *("lane_timeout", "engine_timeout", "timings", "timings_file", "run_id", "log_dir", "env_file", "matrix"),
    *("image", "package", "live_mode", "exclude", "changed", "plan", "shard"),
)


@with_flags(*_FLAGS)
def build(
    flags: Flags,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME",
            help="Images, packages, or lanes whose needs to build.",
            autocompletion=lane_names,
        ),
    ] = None,
    folder: Annotated[
        Path | None, typer.Option("--export", metavar="DIR", help="Save them there for --import.")
    ] = None,
) -> None:
    """Build images and packages, by default those that `all` needs.

    Example: dockerlanes build --export built
    """
    project = open_project(flags)
    registry, supplied = project.registry, project.prebuilt
    wanted = _wanted(project, split_names(names or ()))
    plan = make_build_plan(
        registry, project.configuration, wanted, project.timings, project.access, supplied.names
    )
    if project.options.dry_run:
        print("".join(f"{job.name}\n" for job in plan.jobs), end="")
        return
    export = Export(folder, registry, plan.builds("image") + plan.builds("package")) if folder else None
    if not wanted:
        say("Nothing to build: no selected lane needs a declared image or package.")
    finished = carry_out(project, plan)
    if export and finished.summary.status == "passed":
        images = {name: finished.images[name].id for name in plan.builds("image")}
        packages = {
            name: supplied.packages.get(name) or finished.packages[name] for name in plan.builds("package")
        }
        export.save(images, packages, project.access.environ)
        say(f"Exported {counted(len(images), 'image')} and {counted(len(packages), 'package')} to {folder}")
    raise typer.Exit(finished.exit_code)


def _wanted(project: Project, words: Sequence[str]) -> list[str]:
    registry = project.registry
    builds = {name: [name] for name in (*registry.packages, *registry.images)}
    for name, image in registry.images.items():
        if image.family != name:
            builds.setdefault(image.family, []).append(name)
    of_lanes = [word for word in words if matching(word, registry.lanes, registry.groups) is not None]
    if strangers := [word for word in words if word not in builds and word not in of_lanes]:
        raise InputError(unknown("image, package, lane or group", strangers[0], [*builds, *registry.lanes]))
    wanted = [name for word in words for name in builds.get(word, ())]
    if of_lanes or not words:
        lanes = select(project, of_lanes or project.names_from_environment).lanes
        wanted += [
            name
            for lane in lanes
            for name in registry.uses(lane)
            if not registry.build_of(name).startswith("pull:")
        ]
    return wanted
