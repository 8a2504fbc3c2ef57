"""Fills the folder of a merged run. The runs were downloaded, so no path in them is trusted."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from dockerlanes.analysis.merge import Merged
from dockerlanes.model.results import LaneResult, Summary, iso
from dockerlanes.model.timings import Entry
from dockerlanes.store.layout import lane_log
from dockerlanes.store.record import lane_command, with_case_commands
from dockerlanes.store.timings import learn, read_timings, timed_as
from dockerlanes.util import tree

_LANE = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_ATTEMPT = re.compile(r"^(lanes/[^/]+/attempt-)(\d{1,9})(?=/)")
_PHASE_LOG = re.compile(r"_[\w.-]+\.log", re.ASCII)


def copy_results(merged: Merged, folder: Path, registry_arguments: list[str]) -> Summary:
    """Copy the logs and artifacts of the results that count, and return a summary that names the copies."""
    summary, lanes, phases = merged.summary, [], []
    for lane in summary.lanes:
        log = lane_log(folder, lane.name) if _LANE.fullmatch(lane.name) else None
        if log:
            for run, attempts_before in merged.lane_origins[lane.name]:
                for path in (log.name, f"lanes/{lane.name}"):
                    _copy(run.folder, path, folder, attempts_before)
        command = lane_command(lane, summary.splits, summary.options, registry_arguments)
        copied = lane.model_copy(update={"log_file": str(log or ""), "rerun_command": command})
        lanes.append(with_case_commands(copied, summary.options, registry_arguments))
    for phase in summary.phases:
        name = Path(phase.log_file or "").name
        if ours := _PHASE_LOG.fullmatch(name):
            _copy(merged.phase_origins[phase.name].folder, name, folder)
        phases.append(phase.model_copy(update={"log_file": str(folder / name) if ours else None}))
    failures = [lane for lane in lanes if not lane.passed]
    return summary.model_copy(update={"lanes": lanes, "failures": failures, "phases": phases})


def _copy(origin: Path, start: str, folder: Path, attempts_before: int = 0) -> None:
    """Copy regular files, appending to earlier logs. Skip links, which could point at the user's own files."""
    if (origin / start).parent != origin and (origin / start).parent.is_symlink():
        return
    for path, _ in tree.walk(origin, start):
        if (origin / path).is_file() and not (origin / path).is_symlink():
            target = folder / _ATTEMPT.sub(lambda found: f"{found[1]}{int(found[2]) + attempts_before}", path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with (origin / path).open("rb") as source, target.open("ab") as copy:
                shutil.copyfileobj(source, copy)


def record_new_timings(path: Path, summary: Summary, warn: Callable[[str], None]) -> None:
    """Add to the timings file the results that it does not have from their own run or an earlier merge."""
    known = read_timings(path)

    def learned(entries: dict[str, Entry], name: str) -> str:
        return str(entries.get(name, {}).get("updatedAt", ""))

    def is_new(lane: LaneResult) -> bool:
        name = timed_as(lane)
        return iso(lane.finished_at) > max(learned(known.lanes, name), known.file_times(name).updated_at)

    lanes = list(filter(is_new, summary.lanes))
    phases = [phase for phase in summary.phases if iso(phase.finished_at) > learned(known.builds, phase.name)]
    learn(path, summary.model_copy(update={"lanes": lanes, "phases": phases}), warn)
