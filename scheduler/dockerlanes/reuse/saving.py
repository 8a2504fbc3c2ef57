"""Stores a run's clean passes for later runs, and its failures against earlier passes."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from tempfile import TemporaryFile

from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.builds.catalog import COMPOSE_SUFFIX, SNAPSHOT_PREFIX
from dockerlanes.builds.input_writes import InputWrites
from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.inputs.lane_files import owned_files
from dockerlanes.model.results import LaneResult, Summary
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.snapshots import snapshot_jobs
from dockerlanes.reuse.archives import pack
from dockerlanes.reuse.keys import Key, Keys, always_runs
from dockerlanes.reuse.lookup import Lookup, owner_of
from dockerlanes.reuse.replay import note_outputs
from dockerlanes.store.layout import lane_log
from dockerlanes.store.passes import ANY_KEY, Failure, Pass, archive_checksum
from dockerlanes.util.text import name_list

_LANES_NAMED = 3
# Another command may allow older passes than this one.
_LEAST_KEPT_SECONDS = 7 * 86400


def save(lookup: Lookup, run: RunEnvironment, summary: Summary, notice: Callable[[str], None]) -> None:
    """It blocks. A run without `reuse` has measured no keys before, and stores only its failures."""
    lanes, passes = run.registry.lanes, lookup.folders[0]
    ran = [each for each in summary.lanes if not each.reused and not always_runs(lanes[each.name])]
    failed = [each for each in ran if each.has_failed]
    clean = [each for each in ran if _is_clean(each) and each.name in lookup.keys and not summary.leftovers]
    clean = [each for each in clean if not lookup.keys[each.name].unknown]
    # It tells later runs without `reuse` to store their failures.
    lookup.folders[-1].create()
    if not failed and not clean:
        return
    ended = [lanes[each.name] for each in (*failed, *clean)]
    measuring = Keys(lookup.scope, run.copies, lookup.began)
    # A failure in some of a lane's files stands against the pass of all of them.
    focused = [lanes[each.name] for each in failed if each.focused]
    whole = owned_files(run.registry, focused, lookup.scope.finder)
    after = measuring.of_lanes(ended, {each.name: each.files or [] for each in ran} | whole)
    note_outputs(
        lookup, run, [name for lane in ended for name in (lane.name, *run.registry.prerequisites(lane))]
    )
    for result in failed:
        keys = [lookup.key(lanes[result.name], each) for each in (lookup.keys, after) if result.name in each]
        for key in keys[:1] if keys[0] == keys[-1] else keys:
            _add_failure(lookup, owner_of(lanes[result.name]), result, key)
    # A reference may have moved away and back.
    moved = {
        reference.name
        for reference, found in measuring.images.items()
        if found.identity
        and found.detail
        and summary.images.get(reference.name, found.detail) != found.detail
    }
    changed: dict[str, list[str]] = {}
    try:
        for result in clean:
            lane = lanes[result.name]
            key = lookup.key(lane, lookup.keys)
            is_same = _own(key, result) == _own(lookup.key(lane, after), result)
            is_same = is_same and not _uses_doubted_build(run, lane, lookup.began)
            if is_same and not key.unknown and moved.isdisjoint(run.registry.uses(lane)):
                _add_pass(lookup, run, result, key, notice)
            elif not key.unknown:
                changed.setdefault(after[lane.name].unknown or "inputs changed during the run", []).append(
                    lane.name
                )
    except OSError as error:
        notice(f"no pass is stored in {passes.folder}: {error.strerror}")
    for reason, names in changed.items():
        notice(f"no pass is stored for {name_list(names, _LANES_NAMED)}: {reason}")
    for folder in lookup.folders:
        for path in folder.prunable(max(run.options.reuse_max_age, _LEAST_KEPT_SECONDS)):
            with suppress(OSError):
                path.unlink()


def _uses_doubted_build(run: RunEnvironment, lane: Lane, began: float) -> bool:
    """Tell whether one of its builds or snapshots may hold a file that came and went, which no key shows."""
    registry = run.registry
    names = list(registry.with_needs(registry.uses(lane)))
    for job in snapshot_jobs(registry, [lane]):
        names += [SNAPSHOT_PREFIX + name + end for name in (job, lane.name) for end in ("", COMPOSE_SUFFIX)]
    return any(InputWrites(run.run_lock.store, name).doubted_since(began) for name in names)


def _is_clean(result: LaneResult) -> bool:
    is_whole = not result.focused and not result.changed_files
    return result.passed and result.outcome == "passed" and len(result.attempts) == 1 and is_whole


def _own(key: Key, result: LaneResult) -> tuple[Mapping[str, str], dict[str, str] | None]:
    """Return what of a key is about the files that this lane ran."""
    if key.files is None:
        return key.parts, None
    return key.parts, {path: key.files.get(path, "") for path in result.files_run}


def _add_failure(lookup: Lookup, owner: str, result: LaneResult, key: Key) -> None:
    is_known = not key.unknown and not result.changed_files
    files, attempts = _own(key, result)[1] if is_known else None, result.attempts
    if files and all(each.failed_files for each in attempts if each.outcome != "passed"):
        # Its reports tie the failure to files, and show which others ran to their end.
        blamed = {path for each in attempts for path in each.failed_files or ()}
        finished = (
            {path for each in attempts for path in each.file_seconds or ()} - blamed if blamed else set()
        )
        files = {path: content for path, content in files.items() if path not in finished} or files
    for folder in lookup.folders:
        # Only the last, which is in the store, must be writable.
        with suppress(OSError) if folder is not lookup.folders[-1] else nullcontext():
            folder.add(owner, key.digest if is_known else ANY_KEY, result.finished_at, Failure(files=files))


def _add_pass(
    lookup: Lookup, run: RunEnvironment, result: LaneResult, key: Key, notice: Callable[[str], None]
) -> None:
    files, cases = _own(key, result)[1], result.attempts[0].cases
    case_files = list(map(CaseFiles(list(key.files)).file_of, cases or ())) if key.files else []
    # A runner that ran other files than it was given has told nothing about single ones.
    if files is not None and (not all(files.values()) or set(case_files) - {None, *files}):
        return
    kept, output = run.folder / "lanes" / result.name / "attempt-1", run.outputs.kept.get(result.name)
    with TemporaryFile() as archive:
        if problem := pack(archive, lane_log(run.folder, result.name), kept, output, run.masker):
            notice(f"{result.name}: its pass is not stored, since {problem}")
            return
        header = Pass(
            lane=result.name,
            run_id=run.run_id,
            finished_at=result.finished_at,
            parts=dict(key.parts),
            # The summary hashes variables that are no secrets quickly.
            inputs={
                label: each for label, each in (result.inputs or {}).items() if "the variable" not in label
            },
            files=files,
            cases=cases,
            case_files=case_files,
            output=lookup.outputs.get(result.name),
            archive=archive_checksum(archive),
        )
        lookup.folders[0].add(result.split or result.name, key.digest, result.started_at, header, archive)
