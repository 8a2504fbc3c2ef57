"""`plan`, and the steps from names to a plan that the commands which run lanes share with it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from dockerlanes.builds.prebuilt import Prebuilt
from dockerlanes.cli.completion import lane_names
from dockerlanes.cli.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.project import Project, open_project, pairs, say, split_names
from dockerlanes.errors import InputError
from dockerlanes.planning.plan import Plan, make_plan, plan_document, to_json
from dockerlanes.planning.selection import Selection, by_live_mode, by_name
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.problems import unknown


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
    """Show what `all` or `run` would do. Needs no Docker and writes nothing.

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
        print(to_json(plan_document(planned, project.access.masker.text) | for_ci), end="")
    else:
        show(planned, for_ci)


def select(project: Project, names: Sequence[str]) -> Selection:
    flags = project.flags
    if flags.plan or flags.file or flags.shard is not None or flags.changed is not None:
        from dockerlanes.cli.narrowing import select_narrowly

        return select_narrowly(project, names)
    return selection_of(project, names, by_name(project.registry, names, split_names(flags.exclude)))


def selection_of(project: Project, names: Sequence[str], lanes: Sequence[Lane]) -> Selection:
    kept, skipped = by_live_mode(lanes, project.options.live_mode, project.access)
    if not kept:
        reasons = [f"{name} is skipped: {reason}" for name, reason in list(skipped.items())[:10]]
        raise InputError("\n".join(["no lane is selected", *reasons]))
    return Selection(kept, names, skipped)


def plan_for(project: Project, selection: Selection) -> Plan:
    supplied = prebuilt(project).names
    return make_plan(
        project.registry, project.configuration, selection, project.timings, project.access, supplied
    )


def prebuilt(project: Project) -> Prebuilt:
    registry = project.registry
    images = pairs("--image", project.flags.image, "NAME=REF")
    packages = {
        name: Path(path).absolute()
        for name, path in pairs("--package", project.flags.package, "NAME=PATH").items()
    }
    problems = [
        f"--package: {unknown('package', name, registry.packages)}"
        for name in packages.keys() - registry.packages.keys()
    ]
    problems += [f"--package: {path} does not exist" for path in packages.values() if not path.exists()]
    if images:
        known = {
            name for lane in registry.lanes.values() for name in registry.uses(lane)
        } - registry.packages.keys()
        known.update(registry.images)
        problems += [f"--image: {unknown('image', name, known)}" for name in images.keys() - known]
    if problems:
        raise InputError("\n".join(problems))
    if project.flags.import_from:
        from dockerlanes.builds.receipt import read_receipt

        archives = read_receipt(project.flags.import_from, registry)
        return Prebuilt(
            images, packages, {name: archives[name] for name in archives.keys() - {*images, *packages}}
        )
    return Prebuilt(images, packages)


def show(planned: Plan, for_ci: Mapping[str, Any] | None = None) -> None:
    from dockerlanes.reports.plan import render, render_shards

    if planned.selection.lanes:
        print(render(planned))
        if for_ci:
            print(f"\n{render_shards(for_ci)}")
    else:
        say(str(planned.selection.empty_because))
