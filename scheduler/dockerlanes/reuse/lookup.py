"""Decides which lanes and test files of a selection need not run."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dockerlanes.inputs.lane_files import owned_files
from dockerlanes.model.results import ReusedPass
from dockerlanes.model.timings import Timings
from dockerlanes.planning.deal import around_reused
from dockerlanes.planning.selection import Selection
from dockerlanes.registry.lanes import Lane
from dockerlanes.reuse.contents import NO_OUTPUT
from dockerlanes.reuse.keys import Key, Keys, Scope
from dockerlanes.reuse.matching import Hit, Matcher
from dockerlanes.store.layout import Store
from dockerlanes.store.passes import Passes, passes_folder


@dataclass(frozen=True)
class Found:
    """The passes that stand for a lane or for some of its files."""

    # Each with the files that it stands for, or with None for the whole lane.
    hits: Mapping[Hit, list[str] | None] = field(default_factory=dict)
    # The files that still run, and why anything does.
    left: list[str] = field(default_factory=list)
    why: str | None = None

    @property
    def passes(self) -> list[ReusedPass]:
        return [
            ReusedPass(run_id=hit.header.run_id, finished_at=hit.header.finished_at, files=files)
            for hit, files in self.hits.items()
        ]


def owner_of(lane: Lane) -> str:
    return lane.split_name or lane.name


class Lookup:
    """The keys and the passes of one command. It blocks."""

    def __init__(self, scope: Scope, store: Store, began: float) -> None:
        self.scope = scope
        self.began = began
        # Held by the threads that look up a lane during the run.
        self.lock = threading.Lock()
        self.keys: dict[str, Key] = {}
        self.found: dict[str, Found] = {}
        self.deals: dict[str, list[list[str]]] = {}
        # The hash of the output of each lane that has passed, where another lane needs that.
        self.outputs: dict[str, str] = {}
        # Failures also go into the store: `reuse-dir` may be read-only, or another in the next command.
        folders = (passes_folder(store, scope.options.reuse_dir), store.passes)
        self.folders = [Passes(folder) for folder in dict.fromkeys(folders)]
        self._matcher = Matcher(self.folders, scope.options.reuse_max_age)
        self._by_file: dict[str, dict[str, Hit]] = {}
        self._selection = Selection([])
        self._timings: Timings | None = None
        self._files: dict[str, list[str]] = {}
        self._needed: Mapping[str, str] = {}
        self._final: str | None = None

    def apply(self, selection: Selection, timings: Timings | None) -> Selection:
        """Return the selection with what is reused. With `timings`, whole splits are dealt anew around that."""
        registry, self._selection = self.scope.registry, selection
        self._files = owned_files(registry, selection.lanes, self.scope.finder) | selection.files
        self._needed = registry.all_prerequisites(selection.lanes)
        self._final = next((lane.name for lane in selection.lanes if lane.stage == "final"), None)
        self.keys = Keys(self.scope).of_lanes(selection.lanes, self._files)
        self._timings = timings
        for lane in selection.lanes:
            self._decide(lane)
        # The plan is made from here on, so the deals stay.
        found, self._timings = self.found, None
        return replace(
            selection,
            reused={name: each.passes for name, each in found.items() if each.hits},
            left={name: each.left for name, each in found.items() if each.hits and each.why},
            not_reused={name: each.why for name, each in found.items() if each.why},
        )

    def files(self, name: str) -> list[str]:
        return self._files.get(name, [])

    def _decide(self, lane: Lane) -> None:
        if lane.name not in self.found:
            for name in self.scope.registry.prerequisites(lane):
                self._decide(self.scope.registry.lanes[name])
            self.look_up(lane)

    def key(self, lane: Lane, keys: Mapping[str, Key]) -> Key:
        """Complete a lane's key with the outputs that it gets."""
        key, needed = keys[lane.name], self.scope.registry.prerequisites(lane)
        if waits_for := [name for name in needed if name not in self.outputs]:
            return key if key.unknown else Key(unknown=f"it needs {waits_for[0]}, which runs")
        return key.with_outputs({name: self.outputs[name] for name in needed})

    def look_up(self, lane: Lane) -> None:
        key, owner = self.key(lane, self.keys), owner_of(lane)
        if why := key.unknown or self._asked_to_run(lane):
            self.found[lane.name] = Found(why=why)
            return
        if key.files is not None:
            found = self._files_of(lane, key)
        elif hit := self._matcher.whole(owner, key, with_output=lane.name in self._needed):
            found = Found({hit: None})
        else:
            found = Found(why=self._matcher.why_not(owner, key))
        if (
            lane.name in self._needed
            and lane.reaches_host
            and any(each.header.output == NO_OUTPUT for each in found.hits)
        ):
            found = Found(
                why="it has no output, so a lane that needs it may read what it leaves in the checkout"
            )
        self.found[lane.name] = found
        if not found.why and (output := next(iter(found.hits)).header.output):
            self.outputs[lane.name] = output

    def _asked_to_run(self, lane: Lane) -> str | None:
        selection, name = self._selection, lane.name
        if self.scope.options.repeat > 1 or self.scope.options.warmup:
            return "--repeat never reuses"
        if name in selection.focus:
            return "a focused lane always runs"
        if self._final and lane.reaches_host:
            return f"{self._final} checks what it leaves"
        has_failed = selection.must_pass.get(name) or selection.may_be_removed.get(name)
        return "its failed cases must run again" if has_failed else None

    def _files_of(self, lane: Lane, key: Key) -> Found:
        owner = owner_of(lane)
        if owner not in self._by_file:
            self._by_file[owner] = self._matcher.by_file(owner, key)
            self._deal(owner)
        files, hits = self.files(lane.name), _grouped(self.files(lane.name), self._by_file[owner])
        if lane.name in self._needed:
            # An output cannot be divided by file.
            hits = {
                hit: own
                for hit, own in hits.items()
                if hit.header.output and hit.header.lane == lane.name
                if set(own) == set(files) == set(hit.header.files or ())
            }
        left = [path for path in files if not hits or path not in self._by_file[owner]]
        why = self._matcher.why_not(owner, key, left) if left or not files else None
        if why and lane.name in self._needed and all(path in self._by_file[owner] for path in files):
            why = "another lane needs its output, and no pass had just its files"
        return Found({**hits}, left, why)

    def _deal(self, owner: str) -> None:
        """Spread the files that run over a split's parts, if all those are here to run what they were dealt."""
        selection, hits, deal = self._selection, self._by_file[owner], self.scope.registry.deals.get(owner)
        parts = [lane for lane in selection.lanes if lane.split_name == owner]
        if not (self._timings and hits and deal and len(parts) == len(deal) and all(deal)):
            return
        if any(lane.name in selection.files or self._asked_to_run(lane) for lane in parts):
            return
        files = sorted(path for part in deal for path in part)
        left, groups = [path for path in files if path not in hits], _grouped(files, hits)
        if left and parts[0].name in self._needed:
            return
        # Unless something has changed, each part gets back the files that it had.
        ordered = sorted(groups, key=lambda hit: (len(hit.header.lane), hit.header.lane))
        deal = around_reused(
            left, [groups[hit] for hit in ordered], len(deal), self._timings.file_times(owner)
        )
        self.deals[owner] = deal
        self._files |= {lane.name: deal[lane.part.number] for lane in parts if lane.part}


def _grouped(files: Sequence[str], hits: Mapping[str, Hit]) -> dict[Hit, list[str]]:
    groups: dict[Hit, list[str]] = {}
    for path in files:
        if path in hits:
            groups.setdefault(hits[path], []).append(path)
    return groups
