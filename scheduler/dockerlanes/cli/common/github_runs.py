"""Downloads the plan and the results of a GitHub Actions run, and joins them for a report."""

import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dockerlanes.analysis.merge import merge
from dockerlanes.cli.common.project import say, warn
from dockerlanes.clients.github import Artifact, ExpiredError, RunState, WorkflowRun
from dockerlanes.inputs.checkout import read_source
from dockerlanes.model.plan_document import PlanDocument
from dockerlanes.model.results import Summary
from dockerlanes.reports.merged_run import copy_results
from dockerlanes.selection.latest_results import missing_shards
from dockerlanes.store.downloads import check_room, unpack
from dockerlanes.store.layout import Store, locked, remove_tree
from dockerlanes.store.plans import read_plan
from dockerlanes.store.runs import PLAN, StoredRun, read_runs
from dockerlanes.util import hashing
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list, one_line, size

# OpenClaw's docker-e2e-package is the build under test.
_RESULTS = re.compile(r"run(-.+)?|docker-e2e-(?!package$).+")
_COMMIT = re.compile(r"[0-9a-f]{40,64}")


@dataclass(frozen=True)
class Download:
    # Holds a folder for each artifact.
    folder: Path
    # By attempt, and then oldest first.
    runs: list[StoredRun]
    plan: PlanDocument | None
    # Each reason why lanes may have failed that these runs and this plan do not show.
    gaps: list[str]

    def joined(self) -> StoredRun:
        """Join the runs as `merge` does. With a gap, the result is never a pass."""
        if len(self.runs) == 1 and not self.plan and not self.gaps:
            return self.runs[0]
        last, folder = self.runs[-1].summary, self.folder.with_name("joined")
        empty = PlanDocument(version=1, digest="", lanes=[])
        merged = merge(self.plan or empty.model_copy(update={"digest": last.plan_digest}), self.runs)
        with locked(folder.with_name("lock")):
            remove_tree(folder)
            folder.mkdir()
            summary = copy_results(merged, folder, [])
        reason = "; ".join(filter(None, [summary.reason, *self.gaps])) or None
        status = "failed" if self.gaps else summary.status
        changes = {"run_id": last.github.get("runId", ""), "github": last.github}
        return StoredRun(folder, summary.model_copy(update=changes | {"status": status, "reason": reason}))


def download(store: Store, run: WorkflowRun) -> Download:
    state, listed = run.state(), run.artifacts()
    results = [each for each in listed if _RESULTS.fullmatch(each.name)]
    if not results:
        names = f"only {name_list([each.name for each in listed])}" if listed else "no artifacts"
        raise InputError(
            f"the run {run.id} has {names}; results are read from those named run, run-* or docker-e2e-*, "
            "which may have expired or not be uploaded yet"
        )
    plans = [each for each in listed if each.name == "plan"][-1:]
    store.create()
    top = store.downloads / f"{run.id}-{hashing.combine([state.head_sha])[:8]}"
    top.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(top / "lock"):
        expired = _fetch(run, results, top / "artifacts")
        if len(expired) == len(results):
            raise InputError(f"the artifacts of the run {run.id} have expired: {name_list(expired)}")
        expired += _fetch(run, plans, top / "plan")
        runs = read_runs(top / "artifacts", warn)
        plan = next(map(read_plan, top.glob(f"plan/*/{PLAN}")), None)
    runs.sort(key=lambda each: each.summary.github.get("runAttempt", "").zfill(9))
    summaries = [each.summary for each in runs]
    _compare_commits(store.root, summaries[-1], state)
    gaps = _gaps(state, expired, [] if plan else summaries)
    for gap in gaps:
        warn(gap)
    return Download(top / "artifacts", runs, plan, gaps)


def _fetch(run: WorkflowRun, artifacts: list[Artifact], folder: Path) -> list[str]:
    """Make the folder hold these artifacts and no others, and name the expired ones. An id's content never changes."""
    folder.mkdir(exist_ok=True)
    wanted = {folder / str(each.id): each for each in artifacts}
    for stale in set(folder.iterdir()) - wanted.keys():
        remove_tree(stale)
    for place, artifact in wanted.items():
        if not place.exists() and not artifact.expired:
            check_room(artifact.name, artifact.size_in_bytes, folder)
            say(f"downloading {one_line(artifact.name)} ({size(artifact.size_in_bytes)})")
            with suppress(ExpiredError), tempfile.TemporaryFile(dir=folder) as archive:
                run.download(artifact, archive)
                unpack(artifact.name, archive, place)
    return [artifact.name for place, artifact in wanted.items() if not place.exists()]


def _gaps(state: RunState, expired: list[str], unplanned: list[Summary]) -> list[str]:
    gaps = [f"these artifacts have expired: {name_list(expired)}"] if expired else []
    if state.status != "completed":
        gaps.append("the workflow run is still going")
    elif gone := missing_shards(unplanned):
        gaps.append(f"the workflow run has no plan, and no results of shard {name_list(gone)}")
    elif unplanned and state.conclusion != "success":
        gaps.append(
            f"the workflow run ended as {one_line(str(state.conclusion))} and has no plan, "
            "so any lane of a job that uploaded no results is left out"
        )
    return gaps


def _compare_commits(root: Path, summary: Summary, state: RunState) -> None:
    """Warn if the checkout is not what was tested. For a pull request that is a merge, and not the branch's head."""
    named = (
        summary.source.commit,
        summary.github.get("selectedSha"),
        summary.github.get("sha"),
        state.head_sha,
    )
    tested = next((each for each in named if each and _COMMIT.fullmatch(each)), None)
    if tested and (here := read_source(root).commit) and here != tested:
        warn(
            f"that run tested commit {tested[:12]}, and this checkout is at {here[:12]}; "
            f"for the same code: git fetch origin {tested} && git checkout {tested}"
        )
