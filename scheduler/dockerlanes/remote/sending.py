"""Chooses the files and the credentials that go to the other machine."""

import os
from base64 import b64encode
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from dockerlanes.inputs.checkout import project_files
from dockerlanes.inputs.declared import build_inputs, compose_paths, lane_inputs
from dockerlanes.inputs.lane_files import PathList
from dockerlanes.planning.plan import Plan
from dockerlanes.secrets.access import Access
from dockerlanes.util import globs, tree
from dockerlanes.util.errors import SetupError
from dockerlanes.util.git import git

# They choose the wording and the role towards a broker.
_ALWAYS_SENT = ("CI",)


def _builds(plan: Plan, prebuilt: Collection[str]) -> set[str]:
    return {*plan.builds("image"), *plan.builds("package")} - set(prebuilt)


def variables_for(plan: Plan, access: Access, prebuilt: Collection[str]) -> dict[str, str]:
    """Return the variables that the plan's lanes and builds name, and those of our settings."""
    registry, names = plan.registry, {*_ALWAYS_SENT, *filter(access.is_setting, access.environ)}
    for lane in plan.selection.lanes:
        names.update(access.forwarded(lane), lane.all_secrets, access.variables_of(lane.providers))
    for build in _builds(plan, prebuilt):
        names.update(build_inputs(registry, build).variables)
    return {name: access.environ[name] for name in sorted(names) if name in access.environ}


def home_files_for(plan: Plan, access: Access) -> dict[str, str]:
    files = access.home_files({name for lane in plan.selection.lanes for name in lane.providers})
    return {place: b64encode(path.read_bytes()).decode() for place, path in files.items()}


def unignored_files(top: Path) -> set[str]:
    """List what git does not ignore, also in submodules."""
    found = set()
    for path in (each.rstrip("/") for each in project_files(top)):
        if not (top / path).is_symlink() and (top / path / ".git").exists():
            found |= {f"{path}/{inner}" for inner in unignored_files(top / path)}
        elif os.path.lexists(top / path):
            found.add(path)
    return found


def named_files(plan: Plan, access: Access, prebuilt: Collection[str], top: Path) -> set[str]:
    """List by their path from `top` what the lanes and builds name, by the rule of `copy`: ignored or not."""
    root, found = plan.registry.root, set()
    lists = (each.patterns for each in _path_lists(plan, access, prebuilt))
    for own in {own for patterns in lists for own in globs.per_entry(patterns).values()}:
        # What is not there may be made by the run, which otherwise reports it.
        with suppress(SetupError):
            if (root / globs.fixed_part(own[0])).resolve().is_relative_to(top):
                found |= {path for path, _ in tree.unignored(root, own)}
    real = ((root / path).parent.resolve() / Path(path).name for path in found if Path(path).name != "..")
    return {str(path.relative_to(top)) for path in real if top in path.parents}


def _path_lists(plan: Plan, access: Access, prebuilt: Collection[str]) -> Iterator[PathList]:
    for lane in plan.selection.lanes:
        yield from lane_inputs(plan.registry, lane).paths
        if lane.compose and (paths := compose_paths(plan.registry, lane, access.environ)):
            yield paths
    for build in _builds(plan, prebuilt):
        yield from build_inputs(plan.registry, build).paths


def pack_of(top: Path, commit: str) -> bytes:
    """Pack one commit without its history. The repository's own folder stays here, since it may hold tokens."""
    objects = git(top, "rev-list", "--objects", "--no-walk", commit) or b""
    return git(top, "pack-objects", "--quiet", "--stdout", stdin=objects) or b""
