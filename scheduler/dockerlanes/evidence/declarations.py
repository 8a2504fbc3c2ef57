"""Finds the files of cases whose reports name none (Go, Node, Jest), by where their source declares them."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from dockerlanes.evidence.case_files import CaseFiles
from dockerlanes.evidence.junit_cases import ReportedCase
from dockerlanes.evidence.selectors import JAVASCRIPT

GO_TEST = re.compile(r"^func ((?:Test|Example|Fuzz)\w*)\(", re.MULTILINE)
_GO_METHOD = re.compile(r"^func \([^)]*\) (Test\w*)\(", re.MULTILINE)
GO_TEST_TAG = re.compile(
    r"(?m)^//go:build.*?(?<![!\w])(\w*(?:integration|e2e|acceptance|functional|test|unit)\w*)"
)
_GO_MODULE = re.compile(r'^module\s+"?([^\s"]+)', re.MULTILINE)
_TITLE = re.compile(
    r"""(?<![\w.])(?:test|it|describe|suite)(?:\.\w+)*\(\s*(['"`])((?:\\.|(?!\1)[^\\\n])*)\1\s*[,)]"""
)
_STRING = re.compile(r"""(['"`])((?:\\.|(?!\1)[^\\\n])*)\1""")
_PLACEHOLDER = re.compile(r"[$%]")


def fill_files(cases: Sequence[ReportedCase], files: Sequence[str], root: Path) -> None:
    """Set `file` on each case that has none, if exactly one of the files that were run declares it."""
    if files and files[0].endswith(".bats"):
        _fill_bats(cases, files)
    if unplaced := [case for case in cases if not case.file]:
        _fill_go(unplaced, [file for file in files if file.endswith("_test.go")], root)
        _fill_javascript(unplaced, list(filter(JAVASCRIPT.fullmatch, files)), root)


def _fill_bats(cases: Sequence[ReportedCase], files: Sequence[str]) -> None:
    """bats spells a file from the folder of the first one that it is given, and any outside that folder in full."""
    folder, known, index = posixpath.dirname(files[0]), set(files), CaseFiles(files)
    for case in cases:
        path = (
            index.file_of(case) if case.classname.startswith("/") else posixpath.join(folder, case.classname)
        )
        if path and path in known:
            # A retry or a rerun with other files must know the case again.
            case.file, case.classname = path, posixpath.basename(path)


def has_go_suite_tests(path: Path) -> bool:
    """Tell whether a file has tests of a suite such as testify's, which any file of its package may start."""
    return path.name.endswith("_test.go") and bool(_GO_METHOD.search(read_source(path)))


def unbuilt_go_tests(
    cases: Sequence[ReportedCase], files: Sequence[str], root: Path
) -> Iterator[ReportedCase]:
    """Make skips of the tests in files that lacked a tag such as `integration`. Go leaves them out in silence."""
    ran = {(case.classname, case.name) for case in cases}
    for file in (each for each in files if each.endswith("_test.go")):
        if tag := GO_TEST_TAG.search(source := read_source(root / file)):
            package, reason = _import_path(root, posixpath.dirname(file)), f"needs -tags={tag[1]}"
            tests = [
                name for name in GO_TEST.findall(source) if name.startswith("Test") and name != "TestMain"
            ]
            if ran.isdisjoint((package, name) for name in tests):
                yield from (ReportedCase(name, package, file, "skipped", reason=reason) for name in tests)


def read_source(path: Path) -> str:
    with suppress(OSError):
        return path.read_text("utf-8-sig", "replace")
    return ""


def _fill_go(cases: Sequence[ReportedCase], files: Sequence[str], root: Path) -> None:
    packages = {folder: _import_path(root, folder) for folder in set(map(posixpath.dirname, files))}
    declared: dict[tuple[str, str], list[str]] = {}
    for file in files:
        for test in GO_TEST.findall(read_source(root / file)):
            declared.setdefault((packages[posixpath.dirname(file)], test), []).append(file)
    for case in cases if declared else ():
        test = case.name.partition("/")[0]
        # gotestsum reports the failure of a whole package as TestMain.
        found = declared.get((case.classname, test), [])
        if test != "TestMain" and len(found) == 1:
            case.file = found[0]


def _import_path(root: Path, folder: str) -> str:
    package = root / folder
    for parent in (package, *package.parents):
        if module := _GO_MODULE.search(read_source(parent / "go.mod")):
            return posixpath.normpath(f"{module[1]}/{package.relative_to(parent)}")
    return folder


def _declared_titles(files: Iterable[str], root: Path) -> dict[str, set[str]]:
    declared: dict[str, set[str]] = {}
    for file in files:
        for _, title in _TITLE.findall(read_source(root / file)):
            declared.setdefault(re.sub(r"\\(.)", r"\1", title), set()).add(file)
    return declared


def absent_files(cases: Sequence[ReportedCase], files: Sequence[str], root: Path) -> set[str]:
    """List the JavaScript files that none of the cases can have come from."""
    files = list(filter(JAVASCRIPT.fullmatch, files))
    declared = _declared_titles(files, root)
    seen = Counter(title for case in cases for title in set(chain(*_titles(case))))
    absent = set(files).difference(*(own for title, own in declared.items() if seen[title] >= len(own)))
    # A file that computes titles, or declares its tests in another way, may have any name that no other spells out.
    computing = set[str]().union(*(own for title, own in declared.items() if _PLACEHOLDER.search(title)))
    unsure = computing | set(files).difference(*declared.values())
    strings = {file: {text for _, text in _STRING.findall(read_source(root / file))} for file in files}
    names = {case.name for case in cases if not case.file}
    is_explained = not names.difference(*strings.values())
    return {
        file for file in absent if file not in unsure or (is_explained and strings[file].isdisjoint(names))
    }


def _fill_javascript(cases: Sequence[ReportedCase], files: Sequence[str], root: Path) -> None:
    if not (declared := _declared_titles(files, root)):
        return
    names = Counter(case.name for case in cases)
    full_names = Counter((case.suites, case.classname, case.name) for case in cases)
    for case in cases:
        inner, outer = (next(filter(None, map(declared.get, each)), set()) for each in _titles(case))
        # A test whose title is computed may share it with one that another file spells out.
        if names[case.name] == 1:
            found = inner & outer if inner and outer else inner or outer
        elif full_names[case.suites, case.classname, case.name] == 1:
            found = inner & outer if case.suites else set()
        else:
            continue
        if len(found) == 1:
            (case.file,) = found


def _titles(case: ReportedCase) -> tuple[Iterator[str], Iterator[str]]:
    """List what the case's own title may be, and what that of its outermost suite may be, likeliest first."""
    if case.name != case.classname:
        return iter([case.name]), iter(case.suites[:1])
    # jest-junit joins all the titles with spaces.
    words = case.name.split(" ")
    cuts = range(1, len(words))
    return (" ".join(words[cut:]) for cut in cuts), (" ".join(words[:cut]) for cut in reversed(cuts))
