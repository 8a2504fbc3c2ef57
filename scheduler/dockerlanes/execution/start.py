"""The entry point of a run: checks its inputs, sets up its folder, lock, watchdog and journal, and runs it."""

import os
import resource
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio

from dockerlanes.backends.docker import shared_folder
from dockerlanes.cleanup.watchdog import watched
from dockerlanes.execution.checks import check_inputs, check_not_held, expected_cases, lane_files, splits_of
from dockerlanes.execution.request import RunRequest, RunResult
from dockerlanes.execution.supervisor import Opening, RunSupervisor
from dockerlanes.inputs.checkout import Checkout, github_context, read_checkout
from dockerlanes.model.events import RunStarted, SelectedLane
from dockerlanes.model.results import Focus, OmittedLane
from dockerlanes.planning.plan import image_kind, plan_document
from dockerlanes.store.journal import Journal
from dockerlanes.store.layout import Store, write_atomically
from dockerlanes.store.run_lock import RunLock, checkout, new_run_lock
from dockerlanes.store.runs import PLAN, create_run_folder
from dockerlanes.util.errors import StoreError

# Each running lane takes a log, a pipe or two sockets, and macOS starts a process with 256.
_OPEN_FILES = 8192


@dataclass(frozen=True)
class RunPlace:
    """Where a run lives, and what cleans up after it."""

    run_id: str
    folder: Path
    run_lock: RunLock
    dismiss_watchdog: Callable[[], None]


def execute(request: RunRequest) -> RunResult:
    files = checked_files(request)
    with explaining_store_errors(request.store):
        return anyio.run(_execute, request, files)


def checked_files(request: RunRequest) -> dict[str, list[str]]:
    """Check that the run can start, and list each lane's test files."""
    check_inputs(request.plan, request.access, request.prebuilt)
    check_not_held(request.plan, request.store)
    # A file that has come since the keys were measured is in none of them.
    finder = request.lookup.scope.finder if request.lookup else None
    return lane_files(request.plan.registry, request.plan.selection, finder)


@contextmanager
def explaining_store_errors(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"cannot store the run in {error.filename or store.folder}: {error.strerror}"
        ) from error


async def _execute(request: RunRequest, files: Mapping[str, list[str]]) -> RunResult:
    with ExitStack() as stack:
        signals = stack.enter_context(anyio.open_signal_receiver(*stop_signals()))
        source = read_checkout(request.plan.registry.root)
        place = await open_place(request, stack)
        result = await RunSupervisor(open_record(request, place, source, files, stack), place.run_lock).run(
            signals
        )
        if result.left_nothing:
            place.dismiss_watchdog()
        return result


async def open_place(request: RunRequest, stack: ExitStack) -> RunPlace:
    plan, options, store = request.plan, request.plan.options, request.store
    _raise_open_file_limit()
    store.create()
    stored = (
        None
        if request.interactive or request.up
        else create_run_folder(store, options.run_id, options.log_dir)
    )
    run_lock = stack.enter_context(new_run_lock(store))
    dismiss_watchdog = stack.enter_context(watched(run_lock, options.engine_timeout))
    if shared_folder.users(plan.registry, plan.selection.lanes) and (
        parent := await shared_folder.choose(store)
    ):
        run_lock.private_folder(parent)
    run_id, folder = stored or (
        f"{'up' if request.up else 'shell'}-{run_lock.token}",
        run_lock.private_folder(),
    )
    run_lock.link_run(folder)
    return RunPlace(run_id, folder, run_lock, dismiss_watchdog)


def open_record(
    request: RunRequest,
    place: RunPlace,
    source: Checkout,
    files: Mapping[str, list[str]],
    stack: ExitStack,
    folder: Path | None = None,
) -> Opening:
    """Begin the journal and write the plan, by default in the run's folder, which makes it a stored run."""
    start, folder = _start_event(request, place.run_id, place.folder, source, files), folder or place.folder
    journal = stack.enter_context(closing(Journal(folder)))
    journal.append(start)
    write_atomically(folder / PLAN, plan_document(request.plan, request.access.masker.text, files).to_json())
    return Opening(request, start, journal, files, source)


def stop_signals() -> list[signal.Signals]:
    # Under nohup a hang-up is meant to be ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, *hang_up]


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard)
        )


def _start_event(
    request: RunRequest, run_id: str, folder: Path, source: Checkout, files: Mapping[str, list[str]]
) -> RunStarted:
    plan, selection, mask = request.plan, request.plan.selection, request.access.masker.text
    within = os.path.relpath(plan.registry.root.resolve(), source.top.resolve())
    return RunStarted(
        run_id=run_id,
        folder=str(folder),
        lanes=[
            SelectedLane(
                name=lane.name,
                command=mask(lane.command),
                image_kind=image_kind(plan.registry, lane),
                focused=lane.name in selection.focus or None,
                focus=_masked(selection.focus.get(lane.name), mask),
                files=files.get(lane.name),
                split=lane.split_name if lane.part else None,
                expected=expected_cases(lane, mask),
                must_pass=selection.must_pass.get(lane.name),
                may_be_removed=selection.may_be_removed.get(lane.name),
            )
            for lane in plan.lanes
        ],
        skipped=[OmittedLane(name=name, reason=reason) for name, reason in selection.skipped.items()],
        jobs=plan.jobs,
        limits=plan.graph.limits,
        estimate_seconds=round(plan.schedule.makespan, 3),
        plan_digest=plan.registry.digest,
        source=source.source,
        options=request.carried,
        registry_arguments=request.registry_arguments,
        github=github_context(plan.options.product_prefix),
        product_prefix=plan.options.product_prefix,
        shard=selection.shard,
        checkout=checkout(plan.registry.root),
        project_folder=None if within == "." else within,
        splits=splits_of(plan.registry, selection, mask) or None,
    )


def _masked(focus: Focus | None, mask: Callable[[str], str]) -> Focus | None:
    return focus and Focus(
        files=focus.files,
        case=focus.case and mask(focus.case),
        arguments=focus.arguments and list(map(mask, focus.arguments)),
    )
