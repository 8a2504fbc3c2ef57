"""Reads a .dockerignore file, only to say what it surely leaves out. Docker itself decides the rest."""

from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from wcmatch import glob

NAME = ".dockerignore"


def read_rules(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""


class DockerIgnore:
    def __init__(self, rules: str) -> None:
        lines = [line.strip() for line in rules.splitlines() if line.strip() and not line.startswith("#")]
        self._exceptions = [parts_of(line[1:].strip()) for line in lines if line.startswith("!")]
        globs = ["/".join(parts_of(line)) for line in lines if not line.startswith("!") and "\\" not in line]
        self._matches = glob.compile(globs, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE, limit=0).match

    def excludes(self, path: str) -> bool:
        """Tell whether a path is left out with all that is in it, and no `!` rule could bring any of it back."""
        parts = path.split("/")
        return any(self._matches("/".join(parts[:depth])) for depth in range(len(parts), 0, -1)) and not any(
            may_overlap(parts, exception) for exception in self._exceptions
        )


def parts_of(rule: str) -> tuple[str, ...]:
    return PurePosixPath(rule.lstrip("/")).parts


def may_overlap(path: list[str], rule: tuple[str, ...]) -> bool:
    for name, pattern in zip(path, rule, strict=False):
        if "**" in pattern or "\\" in pattern or pattern == "..":
            return True
        if not fnmatchcase(name, pattern.replace("[^", "[!")):
            return False
    return True
