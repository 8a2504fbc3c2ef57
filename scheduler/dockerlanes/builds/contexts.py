"""Stages the context of a Docker build, with packages and without our results."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from dockerlanes.inputs.dockerignore import NAME as _IGNORE
from dockerlanes.inputs.dockerignore import DockerIgnore, read_rules
from dockerlanes.store.layout import remove_tree
from dockerlanes.util import tree


def stage_context(
    context: Path, dockerfile: Path, packages: Mapping[str, Path], results: Sequence[Path], stage: Path
) -> Path:
    """Mirror a context with the packages in it and without our results, which would spoil Docker's cache.

    Docker itself still decides what the ignore file leaves out. Return the Dockerfile to use.
    """
    own_rules = dockerfile.with_name(dockerfile.name + _IGNORE)
    rules = read_rules(context / _IGNORE)
    ignore = DockerIgnore("" if own_rules.exists() else rules)
    ours = {
        _IGNORE,
        *(os.path.relpath(each, context) for each in results),
        *(f"packages/{name}" for name in packages),
    }
    inside = dockerfile.is_relative_to(context)
    own = dockerfile.relative_to(context) if inside else Path()
    needed = {str(each) for each in (own, *own.parents)}
    _mirror(context, stage, lambda path: path not in needed and (path in ours or ignore.excludes(path)))
    # The folder that holds the results would otherwise appear between the first run and the second.
    for holder in (stage / each.parent.relative_to(context) for each in results):
        if holder != stage and not any(holder.glob("*")):
            remove_tree(holder)
    if (stage / "packages").is_symlink():
        (stage / "packages").unlink()
    for name, folder in packages.items():
        _mirror(folder, stage / "packages" / name, lambda _: False)

    kept = "".join(f"\n!packages/{name}\n!packages/{name}/**" for name in packages)
    if rules:
        (stage / _IGNORE).write_text(f"{rules}{kept}\n", encoding="utf-8")
    staged = stage / dockerfile.relative_to(context) if inside else dockerfile
    if own_rules.exists() and packages:
        staged = stage.with_name(f"{stage.name}.Dockerfile")
        shutil.copy(dockerfile, staged)
        staged.with_name(staged.name + _IGNORE).write_text(
            f"{read_rules(own_rules)}{kept}\n", encoding="utf-8"
        )
    return dockerfile if staged.is_symlink() else staged


def _mirror(source: Path, target: Path, left_out: Callable[[str], bool]) -> None:
    target.mkdir(parents=True)
    folders = []
    for path, is_folder in tree.walk(source, ".", left_out, results=False):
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
