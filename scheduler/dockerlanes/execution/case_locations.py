"""Ties an attempt's failed and flaky cases to the project: to their files, and to a line in each."""

import posixpath
import re
from collections.abc import Sequence

from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.evidence.expected_cases import detailed_cases
from dockerlanes.inputs.checkout import project_files
from dockerlanes.model.results import Case
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.util import globs


def locate_cases(cases: Sequence[Case], lane: Lane, files: Sequence[str], registry: Registry) -> None:
    """Set `path`, `line` and `needs_lane` on the first cases that went wrong. It blocks."""
    if not (wrong := detailed_cases(cases)):
        return
    index = CaseFiles(files or project_files(registry.root))
    others = {
        each.files
        for each in registry.lanes.values()
        if (each.split_name or each.name) != (lane.split_name or lane.name)
    }
    owned_elsewhere = [globs.matcher(patterns) for patterns in others if patterns]
    for case in wrong:
        if path := index.file_of(case):
            case.path, case.line = path, line_of(case, path)
            case.needs_lane = lane.manual or any(owns(path) for owns in owned_elsewhere) or None


def line_of(case: Case, file: str) -> int | None:
    """Return the first line of its own file that a case's failure mentions, or else where the case begins."""
    name = posixpath.basename(file)
    place = re.compile(rf'(?<![\w.-]){re.escape(name)}(?::|"?, line |\()([1-9]\d{{0,8}})\b')
    if found := place.search(f"{case.details or ''}\n{case.message or ''}"):
        return int(found[1])
    # An inherited test begins in the file of its base class.
    return case.line if posixpath.basename(case.file or file) == name else None
