"""Docker build contexts: with packages added, and without our results."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from dockerlanes import tree
from dockerlanes.store.layout import remove_tree

_IGNORE = ".dockerignore"


def stage_context(
    context: Path, dockerfile: Path, packages: Mapping[str, Path], results: Sequence[Path], stage: Path
) -> Path:
    """Mirrors a context with the packages in it and without our results, which would spoil Docker's cache.

    Docker itself still decides what the ignore file leaves out. Returns the Dockerfile to use.
    """
    own_rules = dockerfile.with_name(dockerfile.name + _IGNORE)
    rules = _read(context / _IGNORE)
    left_out = _surely_ignored(rules) if not own_rules.exists() else set()
    left_out |= {
        _IGNORE,
        *(os.path.relpath(each, context) for each in results),
        *(f"packages/{name}" for name in packages),
    }
    inside = dockerfile.is_relative_to(context)
    if inside:
        left_out -= {
            str(each) for each in (dockerfile.relative_to(context), *dockerfile.relative_to(context).parents)
        }
    _mirror(context, stage, left_out)
    # The folder that holds the results would otherwise appear between the first run and the second.
    for holder in (stage / each.parent.relative_to(context) for each in results):
        if holder != stage and not any(holder.glob("*")):
            remove_tree(holder)
    if (stage / "packages").is_symlink():
        (stage / "packages").unlink()
    for name, folder in packages.items():
        _mirror(folder, stage / "packages" / name, set())

    kept = "".join(f"\n!packages/{name}\n!packages/{name}/**" for name in packages)
    if rules:
        (stage / _IGNORE).write_text(f"{rules}{kept}\n", encoding="utf-8")
    staged = stage / dockerfile.relative_to(context) if inside else dockerfile
    if own_rules.exists() and packages:
        staged = stage.with_name(f"{stage.name}.Dockerfile")
        shutil.copy(dockerfile, staged)
        staged.with_name(staged.name + _IGNORE).write_text(f"{_read(own_rules)}{kept}\n", encoding="utf-8")
    return dockerfile if staged.is_symlink() else staged


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""


def _surely_ignored(rules: str) -> set[str]:
    """Paths that the rules name outright and that no exception can bring back, such as node_modules."""
    lines = [line.strip() for line in rules.splitlines() if line.strip() and not line.startswith("#")]
    exceptions = [PurePosixPath(line[1:].strip().lstrip("/")).parts for line in lines if line.startswith("!")]
    named = {
        str(PurePosixPath(line.lstrip("/"))).removeprefix("**/") for line in lines if not line.startswith("!")
    }

    def may_return(path: str) -> bool:
        top = path.partition("/")[0]
        return any(
            not parts or "\\" in parts[0] or fnmatchcase(top, parts[0].replace("[^", "[!"))
            for parts in exceptions
        )

    return {path for path in named if not re.search(r"[*?\[\\]", path) and not may_return(path)}


def _mirror(source: Path, target: Path, left_out: set[str]) -> None:
    target.mkdir(parents=True)
    folders = []
    for path, is_folder in tree.walk(source, ".", left_out.__contains__):
        if is_folder:
            (target / path).mkdir()
            folders.append(path)
            continue
        try:
            os.link(f"{source}/{path}", f"{target}/{path}", follow_symlinks=False)
        except OSError:
            # Another file system, or another user's file.
            shutil.copy2(source / path, target / path, follow_symlinks=False)
    for path in reversed(folders):
        shutil.copystat(source / path, target / path)
