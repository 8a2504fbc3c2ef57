"""Selects by test file, folder and case: which lanes own them, and what each lane is narrowed to."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from dockerlanes.inputs.lane_files import FileFinder, owned_files, owners, project_path
from dockerlanes.model.results import Focus
from dockerlanes.planning.selection import Selection, Targets
from dockerlanes.registry.commands import arguments_problem, case_problem, divides_tests_itself
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.selection.by_name import by_name
from dockerlanes.util import globs
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list

_NAMES_SHOWN = 8


def resolve(
    registry: Registry,
    names: Sequence[str],
    paths: Sequence[str],
    only_files: Sequence[str],
    case: str | None,
    arguments: Sequence[str],
) -> Targets:
    """Combine the names and paths of a command line with its `--file`, `--case` and the words after `--`."""
    if not names and not paths:
        paths, only_files = only_files, []
    elif paths and only_files:
        raise InputError(
            "--file narrows the lanes that are named, so it does not go with other files as targets"
        )
    if case is not None and len([*paths, *only_files]) != 1:
        raise InputError("--case goes with one test file: --file FILE --case NAME, or FILE::NAME")
    named = by_name(registry, names) if names or not paths else []
    whole = [] if only_files else named
    owned, wanted = _OwnedFiles(registry), dict[str, dict[tuple[str, str | None], None]]()
    for typed in paths:
        for path, asked, lanes in owned.find(typed, case):
            for lane in lanes:
                wanted.setdefault(_owner(lane), {})[path, asked] = None
    names = [*names, *wanted]
    required, named_owners = [], set(map(_owner, named))
    for typed in only_files:
        for path, asked, _ in owned.find(typed, case, among=named_owners):
            required.append(path)
            for owner in named_owners.intersection(map(_owner, owned.lanes[path])):
                wanted.setdefault(owner, {})[path, asked] = None
    focus = {}
    for owner, found in wanted.items():
        asked = next((each for _, each in found if each), None)
        if asked and (len(found) > 1 or owner in map(_owner, whole)):
            raise InputError(
                f"{owner} can run one case only by itself; give its other targets to another run"
            )
        focus[owner] = Focus(files=[path for path, _ in found], case=asked, arguments=list(arguments) or None)
    focus |= {lane.name: Focus(arguments=list(arguments) or None) for lane in whole}
    return Targets(names, focus, required)


def _owner(lane: Lane) -> str:
    return lane.split_name or lane.name


class _OwnedFiles:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @cached_property
    def lanes(self) -> dict[str, list[Lane]]:
        """Map each test file to the lanes that have it, with one part for each split."""
        finder, found = FileFinder(self._registry.root), dict[str, list[Lane]]()
        for lane in {_owner(lane): lane for lane in self._registry.lanes.values()}.values():
            for path in finder.files(lane.files):
                found.setdefault(path, []).append(lane)
        return found

    def find(
        self, typed: str, case: str | None, among: set[str] | None = None
    ) -> Iterator[tuple[str, str | None, list[Lane]]]:
        """List the files of a target, each with the case and the lanes to run it. A folder's must be `among` these."""
        root = self._registry.root
        spelled, separator, asked = typed.partition("::")
        if separator and case is not None:
            raise InputError(f"{typed} names a case already, so --case cannot")
        case = asked if separator else case
        if case is not None and not case.strip():
            raise InputError(f"{typed}: the case has no name")
        is_glob = re.search(r"[*?[{]", spelled) and not (
            os.path.lexists(spelled) or os.path.lexists(root / spelled)
        )
        if case is None and is_glob:
            here = os.path.relpath(os.path.realpath(os.curdir), root)
            tried = (os.path.normpath(each) for each in (f"{here}/{spelled}", spelled))
            matches = (list(filter(globs.matcher([each]), self.lanes)) for each in tried)
            paths = next(filter(None, matches), [])
        elif (root / (path := project_path(root, spelled, folders=case is None))).is_dir():
            paths = [each for each in self.lanes if path == "." or each.startswith(f"{path}/")]
        elif path in self.lanes:
            paths, among = [path], None
        else:
            raise InputError(f"no lane has {path} among its `files`")
        if case is None:
            paths = self._with_go_packages(paths)
        if among is not None:
            paths = [each for each in paths if not among.isdisjoint(map(_owner, self.lanes[each]))]
        if not paths:
            raise InputError(f"no {'selected ' if among else ''}lane has a file of {typed} among its `files`")
        # A manual lane runs only for a target that no other lane has a file of.
        manual = all(lane.manual for each in paths for lane in self.lanes[each])
        for each in sorted(paths):
            yield each, case, [lane for lane in self.lanes[each] if manual or not lane.manual]

    def _with_go_packages(self, paths: list[str]) -> list[str]:
        """Add the lanes' other files of each package where a suite's tests are among the paths."""
        from dockerlanes.evidence.declarations import has_go_suite_tests

        def places(path: str) -> set[tuple[str, str]]:
            return {(_owner(lane), posixpath.dirname(path)) for lane in self.lanes[path]}

        suites = (each for each in paths if has_go_suite_tests(self._registry.root / each))
        wanted = {place for each in suites for place in places(each)}
        return list({*paths, *(each for each in self.lanes if wanted and wanted & places(each))})


def narrow(registry: Registry, selection: Selection, targets: Targets) -> Selection:
    """Keep the lanes and parts that the targets need, each with its focus. The files must have been dealt."""
    asked = {
        lane.name: targets.focus.get(lane.name, targets.focus.get(_owner(lane))) for lane in selection.lanes
    }
    owned = owned_files(
        registry, [lane for lane in selection.lanes if (each := asked[lane.name]) and each.files]
    )
    wanted = {owner: set(each.files or ()) for owner, each in targets.focus.items()}
    focus: dict[str, Focus] = {}
    for lane in selection.lanes:
        if (each := asked[lane.name]) and not each.files:
            focus[lane.name] = each
        elif each and (files := [path for path in owned[lane.name] if path in wanted[_owner(lane)]]):
            focus[lane.name] = each.model_copy(update={"files": files})
    covered = {path for each in focus.values() for path in each.files or ()}
    if path := next((path for path in targets.required if path not in covered), None):
        others = name_list(owners(registry)[path], _NAMES_SHOWN)
        raise InputError(
            f"--file: {path} is not among the `files` of a selected lane; it belongs to {others}"
        )
    if not focus:
        raise InputError("no lane is selected: those that own the files are left out")
    _check_commands(registry, focus)
    kept = selection.narrowed({*focus, *([] if targets.required else selection.skipped)}, "")
    return replace(
        kept,
        focus={name: each for name, each in focus.items() if each != Focus()},
        files={name: each.files for name, each in focus.items() if each.files},
    )


def _check_commands(registry: Registry, focus: Mapping[str, Focus]) -> None:
    problems: dict[str, str] = {}
    for name, each in focus.items():
        lane = registry.lanes[name]
        if lane.family not in problems:
            problem = case_problem(lane, registry.root) if each.case else None
            if each.arguments and not problem:
                problem = arguments_problem(lane, len(each.arguments))
            if each.files and divides_tests_itself(lane, registry.root):
                problem = "its runner divides the tests itself, so no part is sure to run the file; give it $LANE_FILES"
            if problem:
                problems[lane.family] = f"lanes.{lane.family}: {problem}"
    if problems:
        raise InputError("\n".join(list(problems.values())[:_NAMES_SHOWN]))
