"""Finds the file that holds a test case, from what test runners write in their reports."""

import posixpath
import re
from collections.abc import Sequence

from dockerlanes.evidence.junit_cases import ReportedCase
from dockerlanes.model.results import Case

# Languages whose runners name a case's class after its file.
_DOTTED = (".py", ".java", ".kt", ".groovy", ".scala", ".php", ".cs")
_WORKSPACE = "/workspace/"


class CaseFiles:
    """A lane's project-relative files, indexed by every way in which a report can spell them."""

    def __init__(self, files: Sequence[str]) -> None:
        self._files = set(files)
        # A runner's paths may start at any folder of the project. None stands for a spelling that fits several files.
        self._paths: dict[str, str | None] = {}
        self._classes: dict[str, str | None] = {}
        for file in self._files:
            for suffix in _suffixes(file)[1:]:
                _index(self._paths, suffix, file)
                _index(self._classes, _class_name(suffix), file)
        # A path from the project's root wins over the same words at the end of a longer one.
        whole: dict[str, str | None] = {}
        for file in self._files:
            self._paths[file] = file
            _index(whole, _class_name(file), file)
        self._classes |= whole
        self._known: dict[tuple[str | None, str], str | None] = {}

    def file_of(self, case: Case | ReportedCase) -> str | None:
        """Return the case's file, or None if the report does not say or several files fit."""
        # pytest reports a module that it could not import as a case with no class.
        key = (case.file, case.classname or case.name)
        if key not in self._known:
            self._known[key] = self._find(*key)
        return self._known[key]

    def _find(self, file: str | None, classname: str) -> str | None:
        # The class comes first: for an inherited test, `file` is that of the base class.
        by_class = self._by_class(classname)
        if file:
            by_path = self._by_path(file)
            return by_class if by_class and file.endswith(_DOTTED) else by_path
        return by_class or self._by_path(classname) or self._by_rust_binary(classname)

    def _by_path(self, spelled: str) -> str | None:
        path = posixpath.normpath(spelled.replace("\\", "/").removeprefix("file://"))
        if not path.startswith("/"):
            return self._paths.get(re.sub(r"\A(?:\.\./)+", "", path))
        suffixes = _suffixes(path)[1:]
        if path.startswith(_WORKSPACE) and suffixes[1] in self._paths:
            return self._paths[suffixes[1]]
        # Otherwise the project is somewhere in the path, or one of its folders is mounted at a place like /app.
        inside = next((suffix for suffix in suffixes if suffix in self._files), None)
        return inside or self._paths.get(path[1:].partition("/")[2])

    def _by_class(self, classname: str) -> str | None:
        name = classname.partition("$")[0].replace("\\", ".")
        while name not in self._classes:
            # What follows a module or an outer class is the name of a class.
            name, _, last = name.rpartition(".")
            if not last[:1].isupper():
                return None
        return self._classes[name]

    def _by_rust_binary(self, classname: str) -> str | None:
        crate, separator, binary = classname.partition("::")
        if not separator:
            return None
        path = f"tests/{binary}.rs"
        return self._paths.get(f"{crate}/{path}") or (path if path in self._files else None)


def _suffixes(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _class_name(path: str) -> str:
    """Spell a path as a class. pytest keeps the extension of a file that is not Python."""
    return (posixpath.splitext(path)[0] if path.endswith(_DOTTED) else path).replace("/", ".")


def _index(index: dict[str, str | None], spelling: str, file: str) -> None:
    index[spelling] = file if index.get(spelling, file) == file else None
