"""The `build` command: builds images and packages, and can export them."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.builds.export import Export, exportable, refuse_secrets
from dockerlanes.cli.common.completion import lane_names
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import Project, open_project, say, split_names
from dockerlanes.cli.common.reuse import new_lookup
from dockerlanes.cli.common.running import run_plan
from dockerlanes.cli.common.selection import plan_builds, plan_for, select
from dockerlanes.planning.plan import Plan
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.loading import matching
from dockerlanes.registry.problems import unknown
from dockerlanes.registry.snapshots import depends_on_attempt
from dockerlanes.selection.by_need import with_prerequisites
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list, plural, size

_FLAGS = (
    *("build_parallelism", "pull", "build", "dry_run", "preflight", "fail_fast", "verbose", "deadline"),
    *("lane_timeout", "engine_timeout", "timings", "timings_file", "run_id", "log_dir", "env_file", "matrix"),
    *("image", "package", "live_mode", "exclude", "changed", "plan", "shard", "runner"),
    *("reuse", "reuse_dir", "reuse_max_age"),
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
    """Build images, packages and snapshots, by default those that `all` needs.

    Example: dockerlanes build --export built
    """
    began, project = time.monotonic(), open_project(flags)
    plan = plan_builds(project, *_wanted(project, split_names(names or ())))
    if project.options.dry_run:
        print("".join(f"{job.name}\n" for job in plan.jobs), end="")
        return
    folder = folder and Path(os.path.expanduser(folder))  # noqa: PTH111 (Path's raises for an unknown user)
    export = (
        Export(folder, project.registry, plan.builds("image") + plan.builds("package")) if folder else None
    )
    if not plan.jobs:
        say("Nothing to build: no selected lane needs a declared image, a package or a snapshot.")
    started = time.time()
    keys = _build_keys(project, plan) if export and project.options.reuse else {}
    finished = run_plan(project, plan)
    if export and finished.summary.status == "passed":
        if stale := finished.summary.stale_builds:
            raise InputError(f"--export: --no-build took {name_list(stale)} from a build of another source")
        images = {name: finished.built.images[name].id for name in plan.builds("image")}
        packages = {
            name: project.prebuilt.packages.get(name) or finished.built.packages[name].folder
            for name in plan.builds("package")
        }
        built_at = time.monotonic()
        refuse_secrets(project.registry, images, packages, project.access)
        snapshots = exportable(finished.built.snapshots, project.access.masker, say)
        keys = keys and dict(keys.items() & _build_keys(project, plan, started).items())
        written = export.save(images, packages, snapshots, project.access.environ, say, keys)
        took, in_all = (format_duration(time.monotonic() - since) for since in (built_at, began))
        more = f", {plural(len(snapshots), 'snapshot')}" if snapshots else ""
        say(
            f"Exported {plural(len(images), 'image')}{more} and {plural(len(packages), 'package')} to {folder}: "
            f"{size(written)} in {took}, {in_all} with the builds"
        )
    raise typer.Exit(finished.exit_code)


def _build_keys(project: Project, plan: Plan, began: float | None = None) -> dict[str, str]:
    """Return the builds' keys. After a run that `began` then, leave out builds that may be of other inputs."""
    from dockerlanes.builds.input_writes import InputWrites
    from dockerlanes.reuse.keys import Keys

    def is_sure(name: str) -> bool:
        writes = (InputWrites(project.store, each) for each in project.registry.with_needs([name]))
        return not (began and any(each.doubted_since(began) for each in writes))

    scope = new_lookup(project, time.time()).scope
    return Keys(scope, began=began).of_builds(
        list(filter(is_sure, plan.builds("image") + plan.builds("package")))
    )


def _wanted(project: Project, words: Sequence[str]) -> tuple[list[str], list[Lane]]:
    """List the images and packages to build, and the lanes whose snapshots can be made ahead of their attempts."""
    registry = project.registry
    builds = {name: [name] for name in (*registry.packages, *registry.images)}
    for name, family in registry.families.items():
        if family != name:
            builds.setdefault(family, []).append(name)
    of_lanes = [word for word in words if matching(word, registry.lanes, registry.groups) is not None]
    if unknown_names := [word for word in words if word not in builds and word not in of_lanes]:
        raise InputError(
            unknown("image, package, lane or group", unknown_names[0], [*builds, *registry.lanes])
        )
    wanted = [name for word in words for name in builds.get(word, ())]
    lanes = []
    if of_lanes or not words:
        selection = select(project, of_lanes or project.names_from_environment)
        if project.options.reuse and (project.flags.plan or not words):
            lanes = plan_for(project, selection, may_reuse=True).selection.to_run
        else:
            lanes = with_prerequisites(registry, selection).lanes
    wanted += [name for lane in lanes for name in registry.uses(lane) if registry.kind_of(name) != "pull"]
    ready = (lane for lane in lanes if lane.snapshot and not project.access.missing(lane))
    return wanted, [lane for lane in ready if not depends_on_attempt(lane)]
