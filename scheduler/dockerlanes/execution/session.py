"""Sets a run up: its inputs, folder, claim, watchdog and journal."""

import resource
import signal
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import anyio
import anyio.lowlevel

from dockerlanes.errors import StoreError
from dockerlanes.execution.conductor import Conductor, Finished, Request
from dockerlanes.execution.inputs import check_cluster_inputs, check_inputs, lane_files
from dockerlanes.execution.watchdog import watched
from dockerlanes.planning.plan import image_kind, plan_document
from dockerlanes.store.claims import new_claim
from dockerlanes.store.documents import to_json
from dockerlanes.store.events import RunStarted, SelectedLane
from dockerlanes.store.journal import Journal
from dockerlanes.store.layout import Store, write_whole
from dockerlanes.store.results import Absence, Source
from dockerlanes.store.runs import PLAN, create_run_folder
from dockerlanes.store.source import github_context, read_source

# Each running lane takes a log, a pipe or two sockets, and macOS starts a process with 256.
_OPEN_FILES = 8192


def execute(request: Request) -> Finished:
    plan = request.plan
    check_inputs(plan, request.access, request.prebuilt)
    check_cluster_inputs(plan, request.prebuilt)
    files = lane_files(plan.registry, plan.selection.lanes, plan.selection.focus)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard)
        )
    return anyio.run(_execute, request, files)


async def _execute(request: Request, files: Mapping[str, list[str]]) -> Finished:
    plan, options = request.plan, request.plan.options
    store = Store(plan.registry.root)
    # Under nohup a hang-up is meant to be ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, *hang_up) as signals:
        try:
            source = read_source(plan.registry.root)
            store.create()
            stored = None if request.visit else create_run_folder(store, options.run_id, options.log_dir)
            with new_claim(store) as claim, watched(claim, options.engine_timeout) as dismiss_watchdog:
                run_id, folder = stored or (f"shell-{claim.token}", claim.private_folder())
                claim.run_folder.symlink_to(folder)
                start = _start_event(request, run_id, folder, source)
                with closing(Journal(folder)) as journal:
                    journal.append(start)
                    write_whole(folder / PLAN, to_json(plan_document(plan, request.access.masker.text)))
                    conductor = Conductor(request, claim, start, journal, files)
                    finished = await conductor.conduct(signals)
                if conductor.left_nothing:
                    dismiss_watchdog()
                return finished
        except OSError as error:
            raise StoreError(
                f"cannot store the run in {error.filename or store.folder}: {error.strerror}"
            ) from error


def _start_event(request: Request, run_id: str, folder: Path, source: Source) -> RunStarted:
    plan, selection = request.plan, request.plan.selection
    return RunStarted(
        run_id=run_id,
        folder=str(folder),
        lanes=[
            SelectedLane(
                name=lane.name,
                command=request.access.masker.text(lane.command),
                image_kind=image_kind(plan.registry, lane),
                focused=lane.name in selection.focus or None,
            )
            for lane in plan.lanes
        ],
        skipped=[Absence(name=name, reason=reason) for name, reason in selection.skipped.items()],
        jobs=plan.jobs,
        limits=plan.graph.limits,
        estimate_seconds=round(plan.schedule.makespan, 3),
        plan_digest=plan.registry.digest,
        source=source,
        options=request.carried,
        registry_arguments=request.registry_arguments,
        github=github_context(),
        shard=selection.shard,
    )
