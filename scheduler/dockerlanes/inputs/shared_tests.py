"""Finds the test files that other tests may import, so that an edit of one affects those too."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property

from dockerlanes.inputs.lane_files import FileFinder, PathList, build_path_lists, lane_path_lists
from dockerlanes.inputs.mounts import WORKSPACE
from dockerlanes.registry.commands import divides_tests_itself
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Registry
from dockerlanes.util import globs, tree
from dockerlanes.util.errors import SetupError

_TEST_NAME = re.compile(
    r"(?i:(?<![a-z])(?:tests?|spec|e2e|cy)(?![a-z]))|(?:Tests?|Spec|IT)(?![a-z])|\.(?:bats|feature|t)\Z"
)
# Runners and languages load these though nothing names them.
_LOADED_UNNAMED = re.compile(
    r"(?:^|/)(?:(?:conftest|__init__|__main__|sitecustomize|index|mod|setup_suite|[^/]+\.config)\.\w+\Z"
    r"|\.[^/]+\Z|__mocks__/|__snapshots__/|testdata/)"
)
# The files of one folder see each other with no import.
_PACKAGE_SCOPED = (".go", ".kt", ".scala", ".swift", ".cs")
# Nothing loads these without their extension.
_NAMED_IN_FULL = (".bats", ".sh", ".go", ".feature", ".yaml", ".yml", ".sql", ".t")
# A manual or a changelog may name a test, and loads none unless a lane lists it as a test or an input.
_PROSE = (".md", ".rst", ".adoc")
_ONLY_WORDS = bytes(
    code if code > 127 or chr(code).isalnum() or code == ord("_") else 32 for code in range(256)
)
# These often hold the word `test`, and never as a folder.
_SETTING = re.compile(
    r"(?:^|_|^PG)(?:ENV|ENVIRONMENT|MODE|USER|USERNAME|PASS|PASSWORD|DB|DB_NAME|DATABASE|SECRET|KEY|TOKEN)\Z"
)
_URL_LOGIN = re.compile(r"(?<=://)[^\s/@]*@")
_FEW_WORDS = 8
_HEAD_BYTES = 8192


def only_provides(lane: Lane, paths: PathList) -> bool:
    """Tell whether a list only puts files within the lane's reach. What others list always counts."""
    return paths.key in ("files", "copy", "mounts") or (paths.key == "paths" and not lane.image)


class SharedTests:
    """Applies the rule to the given paths, which need not exist any more. It reads each input at most once."""

    def __init__(
        self,
        registry: Registry,
        paths: Iterable[str],
        registry_files: Collection[str] = (),
        finder: FileFinder | None = None,
    ) -> None:
        """`registry_files` name the tests of every lane and load none, so they are not searched.

        With the `finder` that found the paths, no glob is matched again.
        """
        self._registry = registry
        self._unsearched = set(registry_files)
        self._finder, self._are_found = finder or FileFinder(registry.root), finder is not None
        self._paths = paths
        self._in_file = cache(self._search_file)
        self._in_list = cache(self._search_list)
        self._packages: dict[str, set[str]] = {}
        self._of_lane: dict[str, dict[str, str]] = {}

    def is_test(self, path: str) -> bool:
        """Tell whether a path is one of some lane's `files`, and no helper that the glob happens to match."""
        return path in self._tests

    def why_shared(self, lane: Lane, own: Collection[str], path: str) -> str | None:
        """Say how a test file may affect a lane that runs the files `own`, which do not include it."""
        if not lane.files:
            return "the lane has no `files`, so it may read any test"
        if path.endswith(_PACKAGE_SCOPED):
            if lane.name not in self._packages:
                self._packages[lane.name] = set(map(posixpath.dirname, own))
            if posixpath.dirname(path) in self._packages[lane.name]:
                return "it is in the same package"
        key = lane.split_name or lane.name
        if key not in self._of_lane:
            self._of_lane[key] = self._named_by(lane)
        return self._of_lane[key].get(path)

    @cached_property
    def _tests(self) -> set[str]:
        paths = {path for path in self._paths if not _LOADED_UNNAMED.search(path)}
        tests, helpers = set(), set()
        for patterns in {lane.files for lane in self._registry.lanes.values() if lane.files}:
            if self._are_found:
                matched = paths.intersection(self._finder.files(patterns))
            else:
                matched = set(filter(globs.matcher(patterns), paths))
            tests |= matched
            # Among files that are named like tests, one that is not is a helper or data.
            others = {path for path in matched if not _is_named_like_a_test(path)}
            if others and any(map(_is_named_like_a_test, self._finder.files(patterns))):
                helpers |= others
        return tests - helpers

    def _named_by(self, lane: Lane) -> dict[str, str]:
        """Map the tests that a lane's commands or inputs name to the place that does."""
        registry = self._registry
        builds = registry.with_needs(registry.uses(lane))
        declared = [name for name in builds if name in registry.images or name in registry.packages]
        lists = [
            *lane_path_lists(registry, lane),
            *(each for name in declared for each in build_path_lists(registry, name)),
        ]
        found = {test: f"{file} names it" for each in lists for test, file in self._in_list(each).items()}
        values = [value for name, value in lane.env.items() if not _SETTING.search(name)]
        commands = _URL_LOGIN.sub("", f"{lane.command} {lane.prepare} {lane.cleanup} {values}")
        in_named_place = globs.matcher(_places(commands, lane.workdir or "."))
        named = [*self._named_in(os.fsencode(commands)), *filter(in_named_place, self._tests)]
        if divides_tests_itself(lane, registry.root):
            own = filter(globs.matcher(lane.files), self._tests)
            found |= dict.fromkeys(own, "its runner divides the tests itself")
        return found | dict.fromkeys(named, "the lane's command names it")

    def _search_list(self, paths: PathList) -> dict[str, str]:
        # Listing a lane's `files` takes no call of git.
        files: Iterable[str] = (
            self._finder.files(paths.patterns) if paths.key == "files" else self._unignored(paths.patterns)
        )
        if paths.key in ("copy", "mounts", "context"):
            files = (file for file in files if not file.endswith(_PROSE))
        return {test: file for file in files if file not in self._unsearched for test in self._in_file(file)}

    def _unignored(self, patterns: tuple[str, ...]) -> Iterator[str]:
        for own in globs.per_entry(patterns).values():
            # What matches nothing is reported elsewhere.
            with suppress(SetupError):
                yield from (
                    file for file, is_folder in tree.unignored(self._registry.root, own) if not is_folder
                )

    def _search_file(self, file: str) -> list[str]:
        path = f"{self._registry.root}/{file}"
        if not os.path.isfile(path):  # noqa: PTH113 (a Path for each of 10,000 files is slow)
            return []
        with suppress(OSError), open(path, "rb", buffering=0) as stream:  # noqa: PTH123
            if b"\0" not in (head := stream.read(_HEAD_BYTES)):
                return [test for test in self._named_in(head + stream.read()) if test != file]
        return []

    def _named_in(self, text: bytes) -> Iterator[str]:
        by_word = self._by_word
        if len(by_word) <= _FEW_WORDS:
            words = {word for word in by_word if word in text}
        else:
            words = by_word.keys() & text.translate(_ONLY_WORDS).split()
        for word in words:
            for name, tests in by_word[word].items():
                if _has_name(text, name):
                    yield from tests

    @cached_property
    def _by_word(self) -> dict[bytes, dict[bytes, list[str]]]:
        """Index the tests by name, and the names by their rarest word, so that one pass finds them all."""
        names = {test: os.fsencode(_import_name(test)) for test in self._tests}
        words = {name: name.translate(_ONLY_WORDS).split() or [name] for name in names.values()}
        counts = Counter(word for each in words.values() for word in each)
        index: dict[bytes, dict[bytes, list[str]]] = {}
        for test, name in names.items():
            rarest = min(words[name], key=lambda word: (counts[word], -len(word)))
            index.setdefault(rarest, {}).setdefault(name, []).append(test)
        return index


def _places(commands: str, workdir: str) -> list[str]:
    """List a command's words as project paths, since it may run all that is in a folder that it names."""
    # A lone `.` or `*` is too often something else. `./...` is Go's spelling of a folder.
    words = {
        word.replace("/...", "/**") for word in re.findall(r"[\w./*-]*(?:\w|/\.\.\.)[\w./*-]*", commands)
    }
    paths = (posixpath.join(folder, word) for word in words for folder in (".", workdir))
    return sorted({posixpath.normpath(path).removeprefix(f"{WORKSPACE}/") for path in paths})


def _is_named_like_a_test(path: str) -> bool:
    return bool(_TEST_NAME.search(posixpath.basename(path)))


def _import_name(path: str) -> str:
    name = posixpath.basename(path)
    return name if name.endswith(_NAMED_IN_FULL) else posixpath.splitext(name)[0]


def _has_name(text: bytes, name: bytes) -> bool:
    """Look for the name as whole words, except as the name of a Python function."""
    at = -1
    while (at := text.find(name, at + 1)) >= 0:
        around = text[max(at - 1, 0) : at] + text[at + len(name) : at + len(name) + 1]
        if not around.translate(_ONLY_WORDS).strip() and not text.endswith(b"def ", 0, at):
            return True
    return False
