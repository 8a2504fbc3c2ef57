"""The shell commands that take a project's source out of an image, so that no test can pass on an old copy."""

import posixpath
import re
import shlex

from dockerlanes.inputs.mounts import WORKSPACE, is_within
from dockerlanes.onboarding.starter import node_suite
from dockerlanes.onboarding.starter.dockerfile import Dockerfile, Stage
from dockerlanes.onboarding.starter.project import Project, joined
from dockerlanes.onboarding.starter.python_package import PythonPackage
from dockerlanes.onboarding.starter.suite import Install, Suite

# Folders that hold more than the project, and so are never replaced as a whole.
_SHARED_FOLDER = re.compile(
    r"/(bin|etc|go|go/src|home|opt|root|tmp|var|usr(/local)?(/bin|/lib)?|.*-packages)?"
)
_INSTALLED = {"python": [".venv"], "node": ["node_modules"], "go": []}


def linking(project: Project, places: dict[str, str]) -> list[str]:
    """Make each place that holds a path of the project lead to that path in /workspace."""
    links = _outermost(project, places)
    outside = [place for place in links if not is_within(place, WORKSPACE)]
    lines: list[str] = []
    for place in outside:
        current = joined(WORKSPACE, links[place])
        old, new = shlex.quote(place), shlex.quote(current)
        if lines or len(outside) < len(links) or project.has(links[place]):
            lines.append(f"rm -rf {old} && ln -s {new} {old}")
        else:
            # The main folder is moved, since it may hold installed packages too.
            folders = shlex.join(each for each in (place, posixpath.dirname(current)) if each != "/")
            lines.append(f"mkdir -p {folders} && mv {old} {new} && ln -s {new} {old}")
    return lines and ["# Paths into your image's source now lead to the current one.", *lines]


def _outermost(project: Project, places: dict[str, str]) -> dict[str, str]:
    """Find the fewest places that cover all, with the project's root first."""
    links: dict[str, str] = {}
    for place, path in places.items():
        if _SHARED_FOLDER.fullmatch(place):
            names = {posixpath.relpath(file, path).split("/")[0] for file in project.matching([path])}
            code = (name for name in sorted(names) if not name.startswith("."))
            links |= {
                joined(place, name): joined(path, name)
                for name in code
                if not _SHARED_FOLDER.fullmatch(joined(place, name)) and name not in ("lib", "run", "sys")
            }
            continue
        # /app/shop from shop makes /app the project's root.
        while posixpath.basename(place) == posixpath.basename(path):
            if _SHARED_FOLDER.fullmatch(posixpath.dirname(place)):
                break
            place, path = posixpath.dirname(place), posixpath.dirname(path) or "."
        links[place] = path
    outermost = [place for place in links if not any(place.startswith(f"{other}/") for other in links)]
    return {place: links[place] for place in sorted(outermost, key=lambda place: len(links[place]))}


def deletion(suite: Suite, install: Install, stage: Stage | None = None) -> list[str]:
    """Empty /workspace of all but what is installed there."""
    kept = [*_INSTALLED[suite.language], *install.writes]
    if stage and suite.language == "python":
        kept += re.findall(r"/(\.?v?env|\.local)/bin\b", stage.env.get("PATH", ""))
        kept += [".local"] if "--user" in stage.commands else []
        kept += ["*.egg-info"] if re.search(r"\s-e\s|setup.py develop", stage.commands) else []
    pruned = "".join(f"-name {shlex.quote(name)} -prune -o " for name in dict.fromkeys(kept))
    return [
        "# Delete the source, so that no test can pass on an old copy. What is installed stays.",
        f"mkdir -p {WORKSPACE} && find {WORKSPACE} {pruned}! -type d -exec rm {{}} +",
        f"find {WORKSPACE} -mindepth 1 -depth -type d -empty -exec rmdir {{}} \\;",
    ]


def uninstallation(project: Project, suite: Suite, dockerfile: Dockerfile) -> list[str]:
    """Delete what the project's Dockerfile has made of the source elsewhere: packages and programs."""
    commands, command = "".join(stage.commands for stage in dockerfile.stages), ""
    if suite.language == "python":
        # The package's metadata stays, and with it its version and its entry points.
        package = PythonPackage(project, suite.folder)
        names = [name for each in (package, *package.members) for name in each.packages]
        paths = [f"-path {shlex.quote(f'*-packages/{name}')}" for name in names]
        if paths and (package.is_installable or project.has(joined(suite.folder, "pyproject.toml"))):
            command = f"find / -xdev \\( {' -o '.join(paths)} \\) -prune -exec rm -rf {{}} +"
    elif suite.language == "go":
        programs = re.findall(r"""\bgo build\b[^&;\n]*?\s-o[= ]["']?(/[\w./-]+)""", commands)
        programs += ["/go/bin"] if re.search(r"\bgo install\b[^&;\n@]*[&;\n]", commands) else []
        paths = [
            each for each in dict.fromkeys(programs) if not _SHARED_FOLDER.fullmatch(each.rstrip("/") or "/")
        ]
        if paths:
            command = f"(find {shlex.join(paths)} -type f ! -name gotestsum -exec rm {{}} + || true)"
    elif re.search(r"\bnpm (?:install|i)\b[^&;\n]*\s(?:-g|--global)\b", commands):
        name = node_suite.read_package(project, suite.folder).get("name")
        command = f"npm uninstall --global {shlex.quote(str(name))}" if name else ""
    return ["# Delete a copy of it that was built or installed.", command] if command else []


def as_one_step(commands: list[str]) -> list[str]:
    """Join commands and their comments into one RUN, since every step of a build takes time."""
    if not commands:
        return []
    lines = [f"    {each}" if each.startswith("#") else f" && {each} \\" for each in commands]
    return ["RUN cd / \\", *lines[:-1], lines[-1].removesuffix(" \\")]
