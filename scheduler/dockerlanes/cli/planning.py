"""`plan`, and the steps from names to a plan that the commands which run lanes share with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.builds.prebuilt import Prebuilt
from dockerlanes.cli.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.project import Project, open_project, pairs, say, split_names
from dockerlanes.errors import InputError
from dockerlanes.planning.plan import Plan, make_plan, plan_document, to_json
from dockerlanes.planning.selection import Selection, by_live_mode, by_name
from dockerlanes.registry.problems import unknown


@with_flags(*RUN_FLAGS)
def plan(
    flags: Flags,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Lanes, groups or globs.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Show what `all` or `run` would do. Needs no Docker and writes nothing.

    Example: dockerlanes plan --live-mode skip --json
    """
    project = open_project(flags)
    planned = plan_for(project, select(project, split_names(names or ()) or project.names_from_environment))
    if as_json:
        print(to_json(plan_document(planned, project.access.masker.text)), end="")
    else:
        show(planned)


def select(project: Project, names: Sequence[str]) -> Selection:
    lanes = by_name(project.registry, names, split_names(project.flags.exclude))
    lanes, skipped = by_live_mode(lanes, project.options.live_mode, project.access)
    if not lanes:
        reasons = [f"{name} is skipped: {reason}" for name, reason in list(skipped.items())[:10]]
        raise InputError("\n".join(["no lane is selected", *reasons]))
    return Selection(lanes, names, skipped)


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
    return Prebuilt(images, packages)


def show(planned: Plan) -> None:
    from dockerlanes.reports.plan import render

    if planned.selection.lanes:
        print(render(planned))
    else:
        say(str(planned.selection.empty_because))
