"""Brings reused passes into a run: their cases, logs, artifacts and output."""

import shutil
from pathlib import Path
from tempfile import mkdtemp

import anyio

from dockerlanes.backends.artifacts import deliver
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.model.events import AttemptEnded, LaneMeasured, PassesReused
from dockerlanes.model.results import AttemptResult, Case, now
from dockerlanes.registry.lanes import Lane
from dockerlanes.reports.summary_text import origin_text
from dockerlanes.reuse.archives import only_log, unpack
from dockerlanes.reuse.contents import output_digest
from dockerlanes.reuse.lookup import Found, Lookup
from dockerlanes.reuse.matching import Hit
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.store.layout import remove_tree
from dockerlanes.util.errors import StoreError
from dockerlanes.util.text import name_list


async def replay(lookup: Lookup, run: RunEnvironment, lane: Lane, log: MaskedLog) -> list[str] | None:
    """Return the files that the lane still has to run, or None if it has passed."""
    try:
        if lane.needed_lanes and not lookup.found[lane.name].hits and not run.registry.follows_a_writer(lane):
            await anyio.to_thread.run_sync(_look_again, lookup, run, lane)
        if not (found := lookup.found[lane.name]).hits:
            return lookup.files(lane.name)
        await anyio.to_thread.run_sync(_restore, found, run, lane, log)
    except OSError as error:
        raise StoreError(f"cannot bring back the pass of {lane.name}: {error.strerror}") from error
    cases = [case for hit, files in found.hits.items() for case in _cases(hit, files)] if lane.junit else None
    run.emit(PassesReused(lane=lane.name, passes=found.passes, cases=cases, whole=not found.why))
    if found.why:
        return found.left
    result = AttemptResult(
        attempt=1, status=0, recorded_outcome="passed", started_at=now(), finished_at=now(), elapsed_seconds=0
    )
    run.emit(AttemptEnded(lane=lane.name, result=result))
    run.emit(LaneMeasured(lane=lane.name, inputs=next(iter(found.hits)).header.inputs or {}))
    return None


def note_outputs(lookup: Lookup, run: RunEnvironment, names: list[str]) -> None:
    """Hash the outputs of those lanes that have run."""
    for name in names:
        if name not in lookup.outputs and (folder := run.outputs.kept.get(name)):
            lookup.outputs[name] = output_digest(folder)


def _look_again(lookup: Lookup, run: RunEnvironment, lane: Lane) -> None:
    """The lanes that it needs have run, and may have written the same output as before."""
    with lookup.lock:
        note_outputs(lookup, run, run.registry.prerequisites(lane))
        lookup.look_up(lane)


def _cases(hit: Hit, files: list[str] | None) -> list[Case]:
    header = hit.header
    if files is None:
        return header.cases or []
    # The cases of no known file go with the first file, so that they are counted once.
    own, first = set(files), min(header.files or [""])
    pairs = zip(header.cases or (), header.case_files, strict=False)
    return [case for case, file in pairs if (file or first) in own]


def _restore(found: Found, run: RunEnvironment, lane: Lane, log: MaskedLog) -> None:
    with_output = lane.name in run.outputs.wanted
    for number, ((hit, files), origin) in enumerate(zip(found.hits.items(), found.passes, strict=True), 1):
        log.note(f"reused {f'{name_list(files, 3)} ' if files else ''}{origin_text(origin)}")
        with hit.lock:
            if not (found.why or with_output) and (text := only_log(hit.archive)) is not None:
                log.write(text)
                continue
            scratch = Path(mkdtemp(prefix="reused-", dir=run.run_lock.private_folder()))
            unpack(hit.archive, scratch, with_output=with_output)
        is_all = len(found.hits) == 1 and not found.why
        folder = run.folder / "lanes" / lane.name / ("attempt-1" if is_all else f"reused-{number}")
        if found.why:
            # The lane's own log is for the files that run now.
            (scratch / "artifacts").mkdir(exist_ok=True)
            (scratch / "log").rename(scratch / "artifacts" / f"{hit.header.archive[:8]}.log")
        else:
            with (scratch / "log").open("rb") as file:
                shutil.copyfileobj(file, log)
        if (scratch / "artifacts").is_dir():
            deliver(scratch / "artifacts", folder, run.masker, log.note)
        if with_output:
            (scratch / "output").mkdir(exist_ok=True)
            run.outputs.kept[lane.name] = scratch / "output"
        else:
            remove_tree(scratch)
