"""The `rerun` command: runs the lanes that are not known to have passed."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.cli.common.flags import RUN_FLAGS, Flags, with_flags
from dockerlanes.cli.common.project import Project, find_project, open_project, pairs, say, warn
from dockerlanes.cli.common.run_argument import Repo, from_github
from dockerlanes.cli.common.running import carried_options, run_selection
from dockerlanes.cli.common.selection import select
from dockerlanes.cli.common.splits import deal_as_before
from dockerlanes.cli.common.store import store_of
from dockerlanes.inputs.checkout import read_source
from dockerlanes.inputs.declared import DEFINITION, lane_inputs
from dockerlanes.inputs.fingerprint import TEST_FILES, fingerprint
from dockerlanes.inputs.lane_files import owned_files
from dockerlanes.model.results import FailedCase, Focus, Source
from dockerlanes.planning.selection import Selection, Targets
from dockerlanes.registry.loading import load
from dockerlanes.registry.models import Registry
from dockerlanes.registry.overrides import Overrides, read_variable
from dockerlanes.secrets.masking.masker import MASK
from dockerlanes.selection.by_rerun import Outstanding, failures_in, keep_focus, outstanding
from dockerlanes.selection.latest_results import missing_lane_warnings, missing_shards, without_stale_passes
from dockerlanes.store.layout import Store
from dockerlanes.store.open_failures import (
    OpenFailure,
    OpenFailures,
    forget_failures,
    read_failures,
    supplied_builds,
)
from dockerlanes.store.plans import read_plan
from dockerlanes.store.record import rerun_command
from dockerlanes.store.run_lock import checkout
from dockerlanes.store.runs import StoredRun, find_run, read_runs
from dockerlanes.util import hashing
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list, one_line

# Even a careless command cannot take this for an option or for code.
_PLAIN_CASE = re.compile(r"(\w[\w:/.]*)?")

# An env file that came through a pipe.
_STREAM = re.compile(r"/dev/(fd/|stdin)|/proc/")
_ROUNDS = ("repeat", "warmup")


@with_flags(*RUN_FLAGS, "plan")
def rerun(
    flags: Flags,
    run: Annotated[
        str | None,
        typer.Argument(
            metavar="RUN",
            help="A run's id, folder or summary, or a GitHub Actions run. By default, all that still fails here.",
        ),
    ] = None,
    only_print: Annotated[bool, typer.Option("--print", help="Only print the commands.")] = False,
    repo: Repo = None,
) -> None:
    """Run each lane that is not known to have passed.

    Example: dockerlanes rerun
    """
    location = find_project(flags)
    store, here = store_of(flags, location), checkout(location.root)
    download = from_github(store, run, repo)
    if repo and not download:
        raise InputError("--repo goes with the number of a GitHub Actions run")
    runs = download.runs if download else read_runs(find_run(store, run or "latest"), warn)
    plan = read_plan(flags.plan) if flags.plan else download.plan if download else None
    # What `merge` would not count has to run again.
    summaries = [without_stale_passes(each.summary) if plan else each.summary for each in runs]
    asked = failures_in(summaries, plan.as_not_run() if plan else {}, here)
    known = read_failures(store) if run is None else OpenFailures()
    source = read_source(location.root)
    earlier = [*known.dormant_on(source), *known.failures]
    failures = _joined(asked, earlier)
    stored = (summaries[0] if asked or not earlier else max(earlier, key=lambda each: each.at)).options
    trusted = {each.id for each in runs if _was_made_here(each, store)} | {each.run_id for each in earlier}
    # The plan only tells which lanes there were to run; it selects nothing.
    flags = replace(flags, plan=None)
    settings = Overrides(stored.settings, stored.limits)
    matrix = {key: values for each in failures for key, values in each.options.matrix.items()} | stored.matrix
    if not flags.env_file and (env_files := _stored_env_files(failures, trusted, location.root)):
        flags = replace(flags, env_file=env_files)
        location = find_project(flags)
    project = open_project(flags, location, settings, matrix)
    if (taken := _with_stored_flags(project, failures, trusted)) != flags:
        project = open_project(taken, location, settings, matrix)
    _check_matrix(project, failures)
    # An automatic split keeps the number of its parts, so that each can take the place of the one that failed.
    splits = [
        *(plan.splits.items() if plan else ()),
        *(each for summary in summaries for each in (summary.splits or {}).items()),
    ]
    splits += [(each.owner, each.split) for each in failures if each.split]
    deal_as_before(
        project, {name: split.parts for name, split in sorted(splits, key=lambda each: each[1].parts)}
    )
    registry = project.registry
    assigned = owned_files(registry, list(registry.lanes.values()))

    def changed_at(path: str) -> datetime:
        return datetime.fromtimestamp((registry.root / path).lstat().st_ctime, UTC)

    focus, whole = keep_focus(registry, failures)
    work = outstanding(registry, whole, assigned, known.passed, changed_at)
    focused = [each for each in failures if each.owner in focus]
    made_here = all(_was_made_here(each, store) for each in runs)
    for failure in focused:
        _check_focus(project, failure, trusted=made_here or failure in earlier)
    if gone := [name for name in work.unknown_lanes if name in {each.lane for each in asked}]:
        raise InputError(f"the registry no longer has these lanes of that run: {', '.join(gone)}")
    _report_removed(work, store, source, forget=not only_print and not project.options.dry_run)
    warnings = missing_lane_warnings(summaries, registry) if plan is None else []
    if warnings and not work.lanes and not focus:
        raise InputError("\n".join(warnings))
    if download and download.gaps and not work.lanes and not focus:
        raise InputError("no failed lane was found, but that run's results are not complete")
    # One shard's job may rerun its own lanes, so this is no error.
    if plan is None and len(summaries) == 1 and summaries[0].shard and (others := missing_shards(summaries)):
        warnings.append(
            f"that run is shard {summaries[0].shard}, and says nothing of shard {name_list(others)}; "
            "give --plan FILE to run those lanes too"
        )
    for warning in warnings:
        warn(warning)
    if not work.lanes and not focus:
        last = summaries[-1]
        if last.status != "passed" and last.reason:
            warn(f"that run did not pass, for a reason that no rerun fixes: {one_line(last.reason)}")
        passed = f"every lane of {one_line(last.run_id) or run} passed"
        say(f"Nothing to rerun: {'what had failed no longer exists' if asked else passed}.")
        return
    selection = _select(project, work, {each.lane for each in asked}, focus, focused)
    if only_print:
        print("\n".join(dict.fromkeys(_command(project, selection, lane.name) for lane in selection.lanes)))
    else:
        run_selection(project, selection)


def _joined(asked: Sequence[OpenFailure], earlier: Sequence[OpenFailure]) -> list[OpenFailure]:
    """Join the lists. Where both have a failure the checkout's is kept: it has the earlier files too."""
    known = {(each.lane, each.run_id) for each in earlier}
    return [*(each for each in asked if (each.lane, each.run_id) not in known), *earlier]


def _was_made_here(run: StoredRun, store: Store) -> bool:
    listed = store.folder / run.id
    # A download may give its own path as its id.
    is_listed = listed.parent == store.folder and listed.resolve() == run.folder.resolve()
    return is_listed and run.summary.checkout == checkout(store.root)


def _with_stored_flags(project: Project, failures: Sequence[OpenFailure], trusted: set[str]) -> Flags:
    """Add the --image, --package, --import and rounds that the lanes failed with, unless they are given now."""
    flags, registry = project.flags, project.registry
    typed = {*pairs("--image", flags.image, "NAME=REF"), *pairs("--package", flags.package, "NAME=PATH")}
    # By build: each value that it failed with, and a run that had it. None stands for the registry's own build.
    supplied: dict[str, dict[tuple[str, str] | None, OpenFailure]] = {}
    for failure in failures:
        lane = registry.lanes.get(failure.lane)
        builds = supplied_builds(failure.options)
        given = {name: (f"--{kind}", value) for (kind, name), value in builds.items()}
        for name in registry.with_needs(registry.uses(lane), stop_at=given) if lane else given:
            if name not in typed:
                supplied.setdefault(name, {})[given.get(name)] = failure
    for name, values in supplied.items():
        if len(values) > 1:
            runs = " and ".join(one_line(each.run_id) for each in values.values())
            raise InputError(f"the runs {runs} failed with different builds of {name}; rerun each by its id")
    wanted = [
        (value[0], f"{name}={value[1]}", each)
        for name, values in supplied.items()
        for value, each in values.items()
        if value
    ]
    for key in _ROUNDS:
        rounds = [(count, each) for each in failures if (count := getattr(each.options, key))]
        if rounds and key not in flags.settings:
            count, failure = max(rounds, key=lambda pair: pair[0])
            wanted.append((f"--{key}", str(count), failure))
    if any(failure.run_id not in trusted for _, _, failure in wanted):
        words = shlex.join(word for flag, value, _ in wanted for word in (flag, value))
        raise InputError(
            "that run was made elsewhere, and a download must not choose what is tested; "
            f"to test the same, add: {one_line(words)}"
        )
    imports = [each.options.imported for each in failures if each.run_id in trusted and each.options.imported]
    # An export is of one source, so after an edit the builds are made again.
    if imports and not flags.import_from and failures[0].source == read_source(registry.root):
        flags = replace(flags, import_from=next(filter(Path.is_dir, map(Path, imports)), None))
    return replace(
        flags,
        image=[*(value for flag, value, _ in wanted if flag == "--image"), *flags.image],
        package=[*(value for flag, value, _ in wanted if flag == "--package"), *flags.package],
        settings={flag[2:]: value for flag, value, _ in wanted if flag[2:] in _ROUNDS}
        | _stored_machine(project, [each for each in failures if each.run_id in trusted])
        | flags.settings,
    )


def _check_matrix(project: Project, failures: Sequence[OpenFailure]) -> None:
    """Refuse a failed lane that only other matrix values would give. It must not be taken for a removed one."""

    def owners(registry: Registry) -> set[str]:
        return {lane.split_name or lane.name for lane in registry.lanes.values()}

    known, with_matrix = owners(project.registry), dict[str, set[str]]()
    for failure in (each for each in failures if each.owner not in known):
        if (key := repr(matrix := failure.options.matrix)) not in with_matrix:
            with_matrix[key] = owners(load(project.location, matrix, optional_keys=matrix.keys()))
        if failure.owner in with_matrix[key]:
            lane, run = one_line(failure.lane), one_line(failure.run_id)
            raise InputError(f"{lane} failed in {run} with other --matrix values; rerun each run by its id")


def _stored_env_files(failures: Sequence[OpenFailure], trusted: set[str], root: Path) -> list[Path]:
    """Return the --env-file that these lanes failed with, if that was in this checkout."""
    downloaded = {
        path for each in failures if each.run_id not in trusted for path in each.options.env_files or ()
    }
    if downloaded:
        names = one_line(name_list(sorted(downloaded)))
        warn(f"that run had --env-file {names}, which a download must not choose; to test the same, add it")
    lists = {tuple(each.options.env_files or ()) for each in failures if each.run_id in trusted}
    if len(lists) > 1:
        raise InputError(
            "lanes failed with different env files; rerun each run by its id, or give --env-file"
        )
    paths = [root / each for each in next(iter(lists), ())]
    if gone := next((path for path in paths if not path.exists() or _STREAM.match(str(path))), None):
        raise InputError(
            f"that run read {one_line(str(gone))}, which is gone; give --env-file, or /dev/null for none"
        )
    return paths


def _stored_machine(project: Project, own: Sequence[OpenFailure]) -> dict[str, str]:
    """Return the `on` of these failures. Lanes that are meant for a VM may harm this machine."""
    default = project.registry.settings.on
    machines = {each.options.settings.get("on", default) for each in own}
    if "on" in project.flags.settings or read_variable(project.registry, os.environ, "ON"):
        return {}
    if len(machines) > 1:
        names = " and ".join(sorted(map(one_line, machines)))
        raise InputError(f"lanes failed on {names}; rerun each run by its id, or choose one with --on")
    return {"on": machines.pop()} if machines - {default} else {}


def _check_focus(project: Project, failure: OpenFailure, *, trusted: bool) -> None:
    """Refuse to hand a command words that came with a download, or in which a secret has been masked."""
    focus = failure.focus or Focus()
    if any(MASK.decode() in word for word in (focus.case or "", *(focus.arguments or ()))):
        problem = "a secret in that run's arguments was not stored; put it back in"
    elif not trusted and (focus.arguments or not _PLAIN_CASE.fullmatch(focus.case or "")):
        problem = (
            "that run was made elsewhere, and a download must not choose arguments; if you trust these, run"
        )
    else:
        return
    command = rerun_command(failure.owner, carried_options(project), project.registry_arguments, focus)
    raise InputError(f"{problem}: {one_line(command)}")


def _report_removed(work: Outstanding, store: Store, source: Source, *, forget: bool) -> None:
    if files := name_list(work.removed_files):
        say(f"No lane has these files of failed lanes any more: {files}")
    if lanes := name_list(work.unknown_lanes):
        warn(f"these failed earlier and are no longer in the registry: {lanes}")
    covered = {each.lane for failures in work.lanes.values() for each in failures}
    known = read_failures(store)
    stored = {each.lane for each in (*known.failures, *known.dormant_on(source))}
    if forget and (settled := (stored & work.considered) - covered):
        forget_failures(store, settled, source)


def _select(
    project: Project,
    work: Outstanding,
    asked: set[str],
    focus: dict[str, Focus],
    focused: Sequence[OpenFailure],
) -> Selection:
    names = [*work.lanes, *focus]
    selection = select(
        project, names, Targets(names, dict.fromkeys(work.lanes, Focus()) | focus) if focus else None
    )
    for lane in (lane for lane in selection.lanes if lane.name in selection.focus):
        work.lanes[lane.name] = [each for each in focused if each.owner == (lane.split_name or lane.name)]
    work.files |= selection.files
    if "live-mode" not in project.flags.settings:
        # A green rerun would hide that they have still not passed.
        skipped = {name: f"{name} cannot be rerun: {why}" for name, why in selection.skipped.items()}
        if skipped.keys() & asked:
            raise InputError("\n".join(skipped.values()))
        for message in skipped.values():
            warn(message)
    must_pass: dict[str, list[FailedCase]] = {}
    may_be_removed: dict[str, list[FailedCase]] = {}
    root, source = project.registry.root, None
    for lane in selection.lanes:
        for case, failure in work.cases(lane.name):
            if case.file:
                edited = hashing.hash_file(root / case.file) != case.content
            else:
                # Its file is not known, so any change may be an edit of it, and outside git no change is seen.
                source = source or read_source(root)
                now = fingerprint(lane_inputs(project.registry, lane), {}, {}, bool).parts[DEFINITION]
                edited = (
                    source != failure.source
                    or now != (failure.inputs or {}).get(DEFINITION)
                    or _own_files_differ(project, failure)
                )
            (may_be_removed if edited else must_pass).setdefault(lane.name, []).append(case)
    return replace(
        selection,
        files=work.files,
        expected=work.expected,
        must_pass=must_pass,
        may_be_removed=may_be_removed,
    )


def _own_files_differ(project: Project, failure: OpenFailure) -> bool:
    if not failure.files:
        return not failure.source.commit
    now = hashing.digest(hashing.hashes(project.registry.root, failure.files))[:16]
    return now != (failure.inputs or {}).get(TEST_FILES)


def _command(project: Project, selection: Selection, lane: str) -> str:
    """Write the command for one lane. A part whose files have since moved to other parts is run by file."""
    registry, options = project.registry, carried_options(project)
    files = selection.files.get(lane)
    if focus := selection.focus.get(lane):
        name = registry.lanes[lane].split_name or lane
        return rerun_command(name, options, project.registry_arguments, focus)
    is_declared = lane in (registry.declared or registry).lanes
    if is_declared and (
        files is None or files == sorted(owned_files(registry, [registry.lanes[lane]])[lane])
    ):
        return rerun_command(lane, options, project.registry_arguments)
    return rerun_command(
        registry.lanes[lane].split_name, options, project.registry_arguments, Focus(files=files)
    )
