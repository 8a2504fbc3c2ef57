"""Ties a selection to the lanes that are up."""

from dataclasses import replace

from dockerlanes.cli.common.project import Project, warn
from dockerlanes.execution.up import without_set_up
from dockerlanes.inputs.up_inputs import changed, measure
from dockerlanes.model.results import Focus
from dockerlanes.planning.selection import Selection
from dockerlanes.registry.lanes import Lane
from dockerlanes.store.up_lanes import UpLane, up_lanes
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list

# The lane is named, so no live mode may skip it, and what is up is in Docker.
FORCED = {"live-mode": "all", "runner": "docker"}
_NAMES_SHOWN = 5


def whole_name(lane: Lane) -> str:
    """Return the name under which a lane is up. A split is up as a whole."""
    return lane.split_name or lane.name


def inputs_now(project: Project, lane: Lane) -> dict[str, str]:
    access = project.access
    return measure(project.registry, lane, access.environ, lambda value: access.masker.text(value) != value)


def warn_if_outdated(project: Project, lane: Lane, up: UpLane) -> list[str]:
    """Also return the inputs that have changed."""
    name = up.record.lane
    if outdated := changed(up.record.inputs, inputs_now(project, lane)):
        warn(
            f"{name} is out of date; changed since `up`: {name_list(outdated, _NAMES_SHOWN)}. "
            f"To renew it: dockerlanes down {name} && dockerlanes up {name}"
        )
    return outdated


def attach(project: Project, selection: Selection) -> Selection:
    """Take the set-up out of the selected lanes, in the project too, and make each a focused lane."""
    up = up_lanes(project.store)
    attached = {lane.name: up[whole_name(lane)] for lane in selection.lanes if whole_name(lane) in up}
    # Of several lanes that own a file, those that are up are meant.
    covered = {path for name in attached for path in selection.files.get(name, ())}
    for lane in selection.lanes:
        if lane.name not in attached and not covered.issuperset(selection.files.get(lane.name) or [""]):
            raise InputError(
                f"{whole_name(lane)} is not up; start it with `dockerlanes up {whole_name(lane)}`"
            )
    selection = selection.narrowed(attached, "")
    for name, lane in {whole_name(lane): lane for lane in selection.lanes}.items():
        if not (variables := up[name].variables):
            raise InputError(
                f"the temporary folder of {name} is gone; `dockerlanes up {name}` starts it anew"
            )
        warn_if_outdated(project, lane, up[name])
        project.access.masker.add_all(variables.secrets)
    lanes = {lane.name: without_set_up(lane) for lane in selection.lanes}
    project.registry = replace(project.registry, lanes=project.registry.lanes | lanes)
    if needed := sorted(lanes.keys() & project.registry.all_prerequisites(lanes.values())):
        raise InputError(
            f"another of these lanes needs {needed[0]} to run whole; attach to them one at a time"
        )
    focus = {name: selection.focus.get(name, Focus()) for name in lanes}
    project.attached = attached
    return replace(selection, lanes=list(lanes.values()), focus=focus)
