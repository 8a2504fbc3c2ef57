"""Reads a project's Dockerfile: which stage can run the tests, and where it leaves the project's source."""

import json
import posixpath
import re
from copy import deepcopy
from dataclasses import dataclass, field, replace

from dockerlanes.inputs.compose_files import interpolate
from dockerlanes.inputs.dockerfile import instructions
from dockerlanes.onboarding.starter.compose import Build
from dockerlanes.onboarding.starter.project import Project, is_inside, joined
from dockerlanes.onboarding.starter.suite import Language

_CODE = {
    "python": re.compile(r"(?<!setup)\.py\Z"),
    "node": re.compile(r"\.[cm]?[jt]sx?\Z"),
    "go": re.compile(r"\.go\Z"),
}
_SIGNS = {
    "python": re.compile(r"python|pypy|conda|\b(?:pip3?|uv|poetry|pytest)\b"),
    "node": re.compile(r"\b(?:node|nodejs|npm|yarn|pnpm)\b"),
    "go": re.compile(r"golang|\bgo (?:build|mod|install|test)\b"),
}
_RUNS_NO_TESTS = re.compile(
    r"^scratch$|distroless|\b(?:nginx|caddy|httpd|postgres|postgis|mysql|mariadb|redis|mongo)(?::|$)"
)


@dataclass
class Stage:
    """A stage, together with the stages that it is built on."""

    name: str
    base: str
    workdir: str = "/"
    user: str | None = None
    entrypoint: str = ""
    env: dict[str, str] = field(default_factory=dict)
    # Its RUN, ENV and CMD lines.
    commands: str = ""
    # Each place in the image that holds a copy of a path of the project, with that path.
    copies: dict[str, str] = field(default_factory=dict)


class Dockerfile:
    def __init__(self, project: Project, build: Build) -> None:
        self.build, self._project = build, project
        self.stages: list[Stage] = []
        # The paths of the project that any stage copies.
        self._copied: dict[str, None] = {}
        self._arguments: dict[str, str] = {}
        text = instructions(project.root / build.dockerfile)
        for word, rest in re.findall(r"(?m)^[ \t]*([A-Za-z]+)[ \t]+(.+)$", text):
            self._follow(word.upper(), rest.strip())
        self._words = set(re.findall(r"[\w.-]+", "".join(stage.commands for stage in self.stages)))

    def stage_for(self, language: Language) -> Stage | None:
        """Choose the stage in which tests of this language can run."""
        usable = [stage for stage in reversed(self.stages) if not _RUNS_NO_TESTS.search(stage.base)]
        fitting = [stage for stage in usable if _SIGNS[language].search(f"{stage.base}\n{stage.commands}")]
        # A private base image gives no sign of what it has.
        unknown = [
            stage
            for stage in usable[:1]
            if not any(sign.search(f"{stage.base}\n{stage.commands}") for sign in _SIGNS.values())
        ]
        for wanted in ("tests?|testing", re.escape(self.build.target or ""), "dev|development"):
            for stage in fitting:
                if stage.name and re.fullmatch(wanted, stage.name, re.IGNORECASE):
                    return stage
        return next(iter(fitting + unknown), None)

    def is_source(self, path: str, language: Language) -> bool:
        """Tell whether a path has code, or is a folder that lies beside the code and that no command uses."""
        if any(_CODE[language].search(file) for file in self._project.matching([path])):
            return True
        last, name = self.stages[-1], posixpath.basename(path)
        is_beside = last.workdir != "/" and last.copies.get(joined(last.workdir, name)) == path
        return (
            is_beside
            and not self._project.has(path)
            and name not in self._words
            and name[0] != "."
            and name != "patches"
        )

    def copies_source(self, language: Language) -> bool:
        return any(self.is_source(path, language) for path in self._copied)

    def inputs(self, language: Language, manifests: list[str]) -> list[str]:
        """List what the image is made from, but for the source: what it copies by name, and what its commands name."""
        copied = [path for path in self._copied if not self.is_source(path, language)]
        named = [
            path
            for path in self._project.matching(self._copied)
            if path in manifests
            or (posixpath.basename(path) in self._words and not _CODE[language].search(path))
        ]
        ignore = filter(self._project.has, [joined(self.build.context, ".dockerignore")])
        rest = [path for path in named if path not in self._project.matching(copied)]
        return list(dict.fromkeys([self.build.dockerfile, *ignore, *copied, *rest]))

    def _follow(self, word: str, text: str) -> None:
        rest = interpolate(text, self._arguments | (self.stages[-1].env if self.stages else {}))
        pairs = {name: value.strip("\"'") for name, value in re.findall(r"""(\w+)=("[^"]*"|\S*)""", rest)}
        if word == "ARG":
            self._arguments |= pairs | self.build.args
        elif word == "FROM" and (match := re.fullmatch(r"(?i)(?:--\S+\s+)*(\S+)(?:\s+as\s+(\S+))?", rest)):
            parent = self._stage(match[1]) or Stage("", match[1])
            self.stages.append(replace(deepcopy(parent), name=match[2] or ""))
        elif self.stages:
            stage = self.stages[-1]
            if word in ("RUN", "ENV", "CMD"):
                stage.commands += f"{rest}\n"
            if word == "ENV":
                name, _, value = rest.partition(" ")
                stage.env |= pairs if "=" in name else {name: value.strip(" \"'")}
            elif word == "WORKDIR":
                stage.workdir = joined(stage.workdir, rest.strip("\"'"))
            elif word == "USER":
                stage.user = rest
            elif word == "ENTRYPOINT":
                stage.entrypoint = rest
            elif word in ("COPY", "ADD"):
                self._copy(stage, rest)
            elif word == "RUN":
                for mount in re.findall(r"--mount=(\S*type=bind\S*)", rest):
                    source = re.search(r"\b(?:source|src)=([^,]+)", mount)
                    self._copied |= (
                        {} if "from=" in mount else dict.fromkeys(self._found(source[1] if source else "."))
                    )

    def _stage(self, name: str) -> Stage | None:
        return next(
            (each for at, each in enumerate(self.stages) if name.lower() in (each.name.lower(), str(at))),
            None,
        )

    def _found(self, source: str) -> list[str]:
        """List the project's paths that one source of a COPY stands for."""
        path = joined(self.build.context, source.lstrip("/") or ".")
        found = self._project.matching([path]) if is_inside(path) else []
        if found and (self._project.root / path).exists():
            return [path]
        return sorted({"/".join(each.split("/")[: path.count("/") + 1]) for each in found})

    def _copy(self, stage: Stage, rest: str) -> None:
        flags, paths = re.findall(r"((?:--\S+\s+)*)(.*)", rest)[0]
        try:
            *sources, written = map(str, json.loads(paths)) if paths.startswith("[") else paths.split()
        except ValueError:
            return
        target = joined(stage.workdir, written)
        other = re.search(r"--from=(\S+)", flags)
        for source in sources:
            if not other:
                for path in self._found(source):
                    self._copied[path] = None
                    into_folder = self._project.has(path) and (written[-1] in "/." or target == stage.workdir)
                    stage.copies[joined(target, posixpath.basename(path)) if into_folder else target] = path
            elif earlier := self._stage(other[1]):
                taken = joined("/", source)
                for place, path in list(earlier.copies.items()):
                    if posixpath.commonpath([place, taken]) == taken:
                        stage.copies[joined(target, posixpath.relpath(place, taken))] = path
                    elif posixpath.commonpath([place, taken]) == place:
                        inner = joined(path, posixpath.relpath(taken, place))
                        into_folder = self._project.has(inner) and written[-1] in "/."
                        stage.copies[joined(target, posixpath.basename(inner)) if into_folder else target] = (
                            inner
                        )
