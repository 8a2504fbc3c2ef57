"""Turns the names and flags that were typed into a selection, and that into a plan."""

from collections.abc import Sequence
from dataclasses import replace

from dockerlanes.cli.common.project import Project, say
from dockerlanes.cli.common.reuse import with_reuse
from dockerlanes.cli.common.splits import deal_selected
from dockerlanes.inputs.checkout import read_source
from dockerlanes.inputs.conflicts import turns
from dockerlanes.inputs.lane_files import owned_files
from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.planning.critical_path import all_needs
from dockerlanes.planning.graph import Graph, build_graph, build_jobs, with_reused
from dockerlanes.planning.machine_pools import with_machine_pools
from dockerlanes.planning.plan import Plan, make_plan, plan_document
from dockerlanes.planning.selection import Selection, Targets
from dockerlanes.registry.lanes import Lane
from dockerlanes.selection.by_need import with_prerequisites, with_whole_prerequisites
from dockerlanes.util.text import name_list

_LANES_NAMED = 3


def select(
    project: Project, names: Sequence[str], targets: Targets | None = None, shards: int = 1
) -> Selection:
    """Select lanes, and deal the files of splits. `shards` is the number of machines that are planned for."""
    flags = project.flags
    if flags.plan or targets or flags.shard is not None or flags.changed is not None:
        from dockerlanes.cli.common.narrowing import select_narrowly

        return select_narrowly(project, names, targets, shards)
    selection = project.runnable(project.lanes_named(names), names)
    return deal_selected(project, selection, shards=shards, alone=False)


def plan_for(project: Project, selection: Selection, *, may_reuse: bool = False) -> Plan:
    """Read what planning needs to know of the project and the machine, and plan the selection with what it needs."""
    selection = _with_needs(project, selection)
    if may_reuse and project.options.reuse and not project.attached:
        selection = with_reuse(project, selection)
    lanes = selection.to_run
    graph = build_graph(
        project.registry,
        lanes,
        project.configuration.limits,
        project.timings,
        turns(project.registry, lanes),
        prebuilt=project.prebuilt.names,
        merge_tail=project.options.live_mode == "only",
        weigh_tail=project.configuration.weigh_tail,
        repeat=project.options.repeat + project.options.warmup,
        files=project.registry.dealt_files(lanes) | selection.files | selection.left,
    )
    graph = with_machine_pools(graph, lanes, project.timings, project.capacity)
    if selection.reused:
        graph = with_reused(graph, project.registry, selection.lanes, {lane.name for lane in lanes})
    return _plan(project, selection, graph)


def _with_needs(project: Project, asked: Selection) -> Selection:
    if not any(lane.needed_lanes for lane in asked.lanes):
        return asked
    selection = with_prerequisites(project.registry, asked)
    # Splits that were brought in have no files yet, and an automatic one has no parts to give a reason for.
    dealt = deal_selected(project, selection, shards=1, alone=False)
    reasons = {
        lane.name: why for lane in dealt.lanes if (why := selection.reasons.get(lane.split_name or ""))
    }
    selection = with_whole_prerequisites(project.registry, replace(dealt, reasons=reasons | dealt.reasons))
    if widened := [name for name in asked.focus if name not in selection.focus]:
        say(
            f"Running all of {name_list(widened, _LANES_NAMED)}, with no arguments: another lane needs the output."
        )
    return selection


def plan_builds(project: Project, names: Sequence[str], lanes: Sequence[Lane]) -> Plan:
    """Plan a run with no lanes: these images and packages, the snapshots of these lanes, and what they need."""
    registry, timings, prebuilt = project.registry, project.timings, project.prebuilt.names
    graph = build_graph(
        registry, lanes, project.configuration.limits, timings, turns(registry, lanes), prebuilt=prebuilt
    )
    needs = all_needs(graph.jobs)
    set_ups = {name for job in graph.jobs if job.kind == "snapshot" for name in (job.name, *needs[job.name])}
    jobs = {job.name: job for job in build_jobs(registry, names, timings, prebuilt)}
    jobs |= {job.name: job for job in graph.jobs if job.name in set_ups}
    return replace(_plan(project, Selection([]), Graph([*jobs.values()], graph.limits)), profile="build")


def _plan(project: Project, selection: Selection, graph: Graph) -> Plan:
    access, prebuilt = project.access, project.prebuilt.names
    lacking = [(name, lane.name) for lane in selection.lanes for name in access.missing(lane)]
    if project.options.build:
        builds = (job for job in graph.jobs if not job.is_lane and job.subject not in prebuilt)
        lacking += [(name, job.name) for job in builds for name in access.missing_for_build(job.subject)]
    missing: dict[str, list[str]] = {}
    for variable, user in lacking:
        missing.setdefault(variable, []).append(user)
    return make_plan(project.registry, project.options, selection, graph, missing)


def document_of(project: Project, plan: Plan) -> PlanDocument:
    """Describe a plan as `plan --json` prints it."""
    files = owned_files(project.registry, plan.selection.lanes) | plan.selection.files
    document = plan_document(plan, project.access.masker.text, files)
    document.source = read_source(project.registry.root)
    return document


def show(plan: Plan) -> None:
    from dockerlanes.terminal.plan_table import render

    if plan.selection.lanes:
        print(render(plan))
    else:
        say(str(plan.selection.empty_because))
