"""The folder of a merged run. Its parts were downloaded, so no path in them is followed."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path

from dockerlanes import tree
from dockerlanes.planning.merge import Merged
from dockerlanes.store.layout import lane_log
from dockerlanes.store.record import rerun_command
from dockerlanes.store.results import Summary, iso
from dockerlanes.store.timings import Entry, learn, read_timings

_LANE = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_PHASE_LOG = re.compile(r"_[\w.-]+\.log", re.ASCII)


def gather(merged: Merged, folder: Path, registry_arguments: list[str]) -> Summary:
    """Copies the logs and artifacts of the results that count, and returns a summary that names the copies."""
    summary, lanes, phases = merged.summary, [], []
    for lane in summary.lanes:
        log = lane_log(folder, lane.name) if _LANE.fullmatch(lane.name) else None
        if log:
            for path in (log.name, f"lanes/{lane.name}"):
                _copy(merged.lane_origins[lane.name].folder, path, folder)
        command = rerun_command(lane.name, summary.options, registry_arguments)
        lanes.append(lane.model_copy(update={"log_file": str(log or ""), "rerun_command": command}))
    for phase in summary.phases:
        name = Path(phase.log_file or "").name
        if ours := _PHASE_LOG.fullmatch(name):
            _copy(merged.phase_origins[phase.name].folder, name, folder)
        phases.append(phase.model_copy(update={"log_file": str(folder / name) if ours else None}))
    failures = [lane for lane in lanes if not lane.passed]
    return summary.model_copy(update={"lanes": lanes, "failures": failures, "phases": phases})


def _copy(origin: Path, start: str, folder: Path) -> None:
    """Only plain files, since a link could name one of the reader's own."""
    if (origin / start).parent != origin and (origin / start).parent.is_symlink():
        return
    for path, _ in tree.walk(origin, start):
        if (origin / path).is_file() and not (origin / path).is_symlink():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(origin / path, folder / path)


def learn_once(path: Path, summary: Summary, warn: Callable[[str], None]) -> None:
    """A result that the file has from its own run or from an earlier merge is no second sample."""
    known = read_timings(path)

    def learned(entries: dict[str, Entry], name: str) -> str:
        return str(entries.get(name, {}).get("updatedAt", ""))

    lanes = [lane for lane in summary.lanes if iso(lane.finished_at) > learned(known.lanes, lane.name)]
    phases = [phase for phase in summary.phases if iso(phase.finished_at) > learned(known.builds, phase.name)]
    learn(path, summary.model_copy(update={"lanes": lanes, "phases": phases}), warn)
