"""Reads a project's Dockerfile: which stage can run the tests, and where it leaves the project's source."""

import json
import posixpath
import re
import shlex
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import filterfalse

from dockerlanes.inputs.compose_files import interpolate
from dockerlanes.inputs.dockerfile import instructions
from dockerlanes.onboarding.starter.compose import Build
from dockerlanes.onboarding.starter.project import Project, is_inside, joined
from dockerlanes.onboarding.starter.suite import Language
from dockerlanes.util import globs, tree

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
_FLAGS = re.compile(r"((?:--\S+\s+)*)(.*)")
_RUNS_NO_TESTS = re.compile(
    r"^scratch$|distroless|\b(?:nginx|caddy|httpd|postgres|postgis|mysql|mariadb|redis|mongo)(?::|$)"
)


@dataclass(frozen=True)
class Step:
    """A RUN line, with what it finds when it starts."""

    written: str
    # Its command. A variable of unknown value has become `*`.
    script: str
    workdir: str
    env: dict[str, str]
    copies: list[tuple[str, str]]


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
    # Several folders may be copied to one place.
    copies: list[tuple[str, str]] = field(default_factory=list)
    # These two also cover the stages that it takes files from.
    steps: list[Step] = field(default_factory=list)
    # What it copies that git ignores, or that is yet to be made.
    unlisted: list[str] = field(default_factory=list)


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
        is_beside = last.workdir != "/" and (joined(last.workdir, name), path) in last.copies
        return (
            is_beside
            and not self._project.has(path)
            and name not in self._words
            and name[0] != "."
            and name != "patches"
        )

    def copies_source(self, language: Language) -> bool:
        return any(self.is_source(path, language) for path in self._copied)

    def inputs(self, language: Language, stage: Stage, manifests: list[str], reads: list[str]) -> list[str]:
        """List what a stage is made from: what is copied but for the source, and of that what commands read."""
        copied = [path for path in self._copied if not self.is_source(path, language)] + stage.unlisted
        named = [
            path
            for path in self._project.matching(self._copied)
            if path in manifests
            or (posixpath.basename(path) in self._words and not _CODE[language].search(path))
        ]
        ignore = filter(self._project.has, [joined(self.build.context, ".dockerignore")])
        rest = filterfalse(globs.matcher(copied), [*named, *reads])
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
                self._run(stage, text)

    def _run(self, stage: Stage, text: str) -> None:
        flags, written = _FLAGS.findall(text)[0]
        home = "/root" if stage.user in (None, "root") else f"/home/{stage.user}"
        variables = dict.fromkeys(re.findall(r"\$\{?(\w+)", text), "*") | {"HOME": home, "PWD": "."}
        variables |= self._arguments | stage.env
        copies = list(stage.copies)
        for mount in re.findall(r"--mount=(\S+)", interpolate(flags, variables)):
            keys = dict(re.findall(r"(\w+)=([^,]*)", mount.replace('"', "")))
            if keys.get("type", "bind") == "bind":
                source = keys.get("source") or keys.get("src") or "."
                target = keys.get("target") or keys.get("dst") or keys.get("destination") or "."
                copies += self._taken(stage, keys.get("from"), source, target)
        script = re.sub(r"(?<=\s)~(?=/)", "$HOME", written)
        if script.startswith("["):
            with suppress(ValueError):
                script = shlex.join(map(str, json.loads(script)))
        env = self._arguments | stage.env
        stage.steps.append(Step(written, interpolate(script, variables), stage.workdir, env, copies))

    def _stage(self, name: str) -> Stage | None:
        return next(
            (each for at, each in enumerate(self.stages) if name.lower() in (each.name.lower(), str(at))),
            None,
        )

    def _found(self, stage: Stage, source: str) -> list[str]:
        """List the project's paths that one source of a COPY stands for."""
        path = joined(self.build.context, source.lstrip("/") or ".")
        if not is_inside(path) or source.startswith("<<"):
            return []
        found, exists = self._project.matching([path]), (self._project.root / path).exists()
        if found and exists:
            return [path]
        # A glob may match nothing, but an input may not.
        is_awaited = not exists and globs.fixed_part(path) == path
        if not found and (is_awaited or tree.files(self._project.root, [path])):
            stage.unlisted.append(path)
        return sorted({"/".join(each.split("/")[: path.count("/") + 1]) for each in found})

    def _copy(self, stage: Stage, rest: str) -> None:
        flags, paths = _FLAGS.findall(rest)[0]
        try:
            *sources, written = map(str, json.loads(paths)) if paths.startswith("[") else paths.split()
        except ValueError:
            return
        other = re.search(r"--from=(\S+)", flags)
        for source in sources:
            stage.copies += self._taken(stage, other[1] if other else None, source, written)

    def _taken(self, stage: Stage, other: str | None, source: str, written: str) -> list[tuple[str, str]]:
        """List the places that a COPY or a mount fills, from the context or another stage, each with its path."""
        target, paths, copies = joined(stage.workdir, written), list[str](), []
        if other is None:
            paths = self._found(stage, source)
        elif earlier := self._stage(other):
            stage.steps += [step for step in earlier.steps if step not in stage.steps]
            stage.unlisted += earlier.unlisted
            taken = joined("/", source)
            for place, path in earlier.copies:
                if posixpath.commonpath([place, taken]) == taken:
                    copies.append((joined(target, posixpath.relpath(place, taken)), path))
                elif posixpath.commonpath([place, taken]) == place:
                    paths.append(joined(path, posixpath.relpath(taken, place)))
        for path in paths:
            self._copied |= {path: None} if self._project.matching([path]) else {}
            into_folder = self._project.has(path) and (written[-1] in "/." or target == stage.workdir)
            copies.append((joined(target, posixpath.basename(path)) if into_folder else target, path))
        return copies
