"""Describes a selection for another machine, and runs it there."""

import os
from collections.abc import Callable
from dataclasses import replace

from dockerlanes.cli.common.project import Project, say
from dockerlanes.cli.common.selection import plan_for
from dockerlanes.execution.checks import check_inputs
from dockerlanes.execution.request import RunRequest
from dockerlanes.planning.plan import Plan
from dockerlanes.planning.selection import Selection
from dockerlanes.remote import sending
from dockerlanes.remote.protocol import Request
from dockerlanes.remote.run import RemoteRun


def run_elsewhere(
    project: Project, selection: Selection, request_for: Callable[[Project, Plan], RunRequest]
) -> int:
    """Lanes are selected here, where the history and the earlier runs are. They are planned there, for its size."""
    on = project.options.on
    deals, carried = dict(project.registry.deals), project.configuration.carried
    plan, access, root = plan_for(project, selection), project.access, project.registry.root
    if plan.missing:
        # Before a machine is started for nothing.
        check_inputs(plan, access, project.prebuilt)
    typed = {word for each in selection.focus.values() for word in (each.case or "", *(each.arguments or ()))}
    request = Request(
        root=".",
        registry_files=[os.path.relpath(each, root) for each in project.location.files],
        digest=project.registry.digest,
        commit=None,
        settings=dict(project.flags.settings),
        inherited_settings=dict(carried.settings),
        limits=project.flags.limit,
        inherited_limits=dict(carried.limits),
        matrix=project.matrix,
        images=project.flags.image,
        packages={},
        imported=None,
        deals=deals,
        lanes=[lane.name for lane in selection.lanes],
        selection=replace(selection, lanes=[], named=list(selection.named)),
        timings=project.timings,
        variables=sending.variables_for(plan, access, project.prebuilt.names),
        home_files=sending.home_files_for(plan, access),
        to_mask=[word for word in typed if access.masker.text(word) != word],
    )
    run = request_for(project, plan)
    # For printed commands, and for `rerun`.
    run.carried.settings["on"] = on
    return RemoteRun(run, request, project.flags.env_file, say).execute(on)
