"""From the names and flags that were typed to a plan."""

from collections.abc import Mapping, Sequence
from typing import Any

from dockerlanes.cli.project import Project, say, split_names, warn
from dockerlanes.errors import InputError
from dockerlanes.planning.plan import Plan, make_plan
from dockerlanes.planning.selection import Selection, by_live_mode, by_name
from dockerlanes.registry.expansion import PLACEHOLDER
from dockerlanes.registry.fields import as_variable
from dockerlanes.registry.lanes import Lane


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
    # It may be meant for another tool's template, so it is no error.
    literal = {
        (lane.family, key)
        for lane in selection.lanes
        if lane.row
        for key in PLACEHOLDER.findall(lane.command)
        if key in lane.row
    }
    for family, key in sorted(literal):
        warn(
            f"lanes.{family}.run: {{{{{key}}}}} is not replaced in a command; write $MATRIX_{as_variable(key)}"
        )
    supplied = project.prebuilt.names
    return make_plan(
        project.registry, project.configuration, selection, project.timings, project.access, supplied
    )


def show(planned: Plan, for_ci: Mapping[str, Any] | None = None) -> None:
    from dockerlanes.reports.plan import render, render_shards

    if planned.selection.lanes:
        print(render(planned))
        if for_ci:
            print(f"\n{render_shards(for_ci)}")
    else:
        say(str(planned.selection.empty_because))
