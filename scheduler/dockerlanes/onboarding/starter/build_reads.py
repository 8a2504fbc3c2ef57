"""Works out which of the project's files the RUN lines of its Dockerfile read.

Only the commands that are named here are understood. Any other may read all that was copied.
"""

import json
import posixpath
import re
import shlex
from itertools import dropwhile, groupby

from dockerlanes.onboarding.starter import go_suite, node_suite, python_package
from dockerlanes.onboarding.starter.dockerfile import Step
from dockerlanes.onboarding.starter.project import GENERATED, Project, joined
from dockerlanes.onboarding.starter.python_package import PythonPackage
from dockerlanes.onboarding.starter.suite import Suite
from dockerlanes.util import globs

# These take nothing from a file of the project, even if they name one.
_READS_NOTHING = re.compile(
    r"(echo|printf|true|:|exit|set|export|umask|mkdir|rmdir|rm|touch|chmod|chown|chgrp|sync|which|command -v"
    r"|useradd|adduser|groupadd|addgroup|usermod|groupmod|ldconfig|locale-gen|update-ca-certificates"
    r"|venv|virtualenv|ensurepip|compileall|pip (cache|check|config|freeze|list|uninstall)|uv (cache|venv|python)"
    r"|poetry (config|env|cache)|(npm|yarn|pnpm) (cache|config|set)|pnpm store|corepack (enable|prepare)|husky"
    r"|(npx )?playwright install(-deps)?|go (env|clean|version)|(\.|source) \S*bin/activate)( .*)?"
    r"|\w+ --version|go install( -\S+)*( \S+@\S+)+|"
)
_READS_ITS_ARGUMENTS = re.compile(
    r"(cp|mv|ln|install|cat|tee|sed|tar|unzip|curl|wget|test|\[|dos2unix)( .*)?"
)
_SYSTEM_PACKAGES = re.compile(r"(apt|apt-get|apk|dpkg|dnf|microdnf|yum) .*")
_PYTHON_TOOL = re.compile(
    r"python -m (pipx?|uv|poetry|pdm|pipenv|venv|virtualenv|ensurepip|compileall|playwright) "
)
_PIP = re.compile(r"(?:pipx?|uv pip|uv tool)(?: -\S+)* (?:install|wheel|download|sync|compile)(?= |$)")
_PYTHON_MANAGER = re.compile(r"(uv|poetry|pdm|pipenv)( -\S+)* (sync|install|export|lock|requirements)( .*)?")
_NODE_MANAGER = re.compile(
    r"(npm|pnpm|yarn)( -\S+)* (ci|i|install|add|global add|prune|fetch)( .*)?|yarn( -\S+)*"
)
_OTHER_FOLDER = re.compile(r" (-[CP]|--(prefix|cwd|dir|directory|project|script))\b")
_PIP_VARIABLE = re.compile(r"(?:PIP|UV)_(FIND_LINKS|CONSTRAINT|REQUIREMENT)")
_NODE_HOOKS = ("preinstall", "install", "postinstall", "prepublish", "preprepare", "prepare", "postprepare")
_LOCAL_NODE_PACKAGE = re.compile(r'"workspaces"|": *"(file:|link:|portal:|workspace:|\.\.?/)')


class UnknownReadsError(Exception):
    """A RUN line may read any file that was copied."""


class BuildReads:
    def __init__(self, project: Project, suite: Suite, step: Step) -> None:
        self._project, self._suite, self._step = project, suite, step
        self._workdir, self._env = step.workdir, dict(step.env)
        self._found: dict[str, None] = {}

    def paths(self) -> list[str]:
        """List the project's paths that the step reads, or raise `UnknownReadsError`."""
        self._script(self._step.script)
        return list(self._found)

    def _script(self, text: str) -> None:
        lexer = shlex.shlex(text, posix=True, punctuation_chars=";&|<>")
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            words = list(lexer)
        except ValueError:
            raise UnknownReadsError from None
        _require(not re.search(r"\$\(|`|<[<(]|\n", text))
        for is_between, command in groupby(words, lambda word: bool(re.fullmatch("[;&|]+", word))):
            if not is_between:
                self._command(list(command))

    def _command(self, words: list[str]) -> None:
        for before, word in zip(["", *words], words, strict=False):
            if before == "<":
                self._read(word)
            elif _PIP_VARIABLE.fullmatch(name := word.partition("=")[0]):
                self._env[name] = word.partition("=")[2]
        words = list(dropwhile(re.compile(r"\w+=|(sudo|env)\Z").match, words)) or [""]
        folder, program = posixpath.split(words[0])
        _require(not folder or (folder.endswith("bin") and not self._named(words[0])))
        words[0] = re.sub(r"^(pip|python)[\d.]+$", r"\1", program)
        words = words[2:] if _PYTHON_TOOL.match(" ".join(words)) else words
        line = " ".join(words)
        if words[:1] == ["cd"]:
            _require(len(words) == 2 and words[1] != "-")
            self._workdir = joined(self._workdir, words[1])
        elif _READS_ITS_ARGUMENTS.fullmatch(line):
            self._read(*words[1:])
        elif _SYSTEM_PACKAGES.fullmatch(line):
            self._read(*(word for word in words if re.search(r"/|\.(deb|rpm|apk)$", word)))
        elif pip := _PIP.match(line):
            self._pip(words[len(pip[0].split()) :])
        elif _PYTHON_MANAGER.fullmatch(line):
            self._python_manager(line)
        elif _NODE_MANAGER.fullmatch(line):
            self._node_manager(line, words)
        elif re.fullmatch(r"go mod (download|verify)( .*)?", line):
            self._manifests(*go_suite.MANIFESTS, "go.work*", "**/go.mod")
        elif re.fullmatch("(npx )?(prisma generate|patch-package)", line):
            _require(self._manifests("prisma/**/*.prisma" if "prisma" in line else "patches"))
        else:
            _require(_READS_NOTHING.fullmatch(line))

    def _pip(self, arguments: list[str]) -> None:
        options = [
            f"--{match[1].lower().replace('_', '-')}={path}"
            for name, value in self._env.items()
            if (match := _PIP_VARIABLE.fullmatch(name))
            for path in value.split()
        ]
        self._requirements([*options, *arguments], self._workdir)

    def _requirements(self, arguments: list[str], beside: str) -> None:
        """Follow pip's arguments, or the words of a requirements file in the folder `beside`."""
        words = [
            part for word in arguments for part in re.split(r"(?<=^-[rcfet])|[=!]=.*|[=@;]", word) if part
        ]
        # There a copy of the project would be neither deleted nor shadowed.
        elsewhere = {"-t", "--target"} & set(words)
        for before, written in zip(["", *words], words, strict=False):
            word = re.sub(r"^file:(//)?|[\[#].*", "", written)
            is_editable = before in ("-e", "--editable")
            if before in ("-f", "--find-links"):
                self._read(word, joined(beside, word))
            elif before in ("-r", "-c", "--requirement", "--constraint") or word.endswith(
                (".txt", ".in", ".toml")
            ):
                self._requirements_file(joined(beside, word))
            elif is_editable or re.search("[./]", word):
                if folder := self._package_at(word, "pyproject.toml", "setup.py"):
                    _require(not elsewhere)
                    self._own_package(folder, is_editable=is_editable)
                else:
                    self._read(word)

    def _requirements_file(self, place: str) -> None:
        for path in self._named(place):
            if path.endswith(".toml"):
                self._dependencies(posixpath.dirname(path) or ".")
            elif path not in self._found:
                _require(self._project.has(path))
                self._add(path)
                text = re.sub(r"(?m)(^|\s)#.*", "", self._project.read(path))
                _require(not re.search(r"(?m)^\s*(-e\s*)?(file:\S*)?\$", text))
                self._requirements(text.split(), posixpath.dirname(place))

    def _python_manager(self, line: str) -> None:
        folder = self._package_at(".", "pyproject.toml", "Pipfile")
        _require(folder and not _OTHER_FOLDER.search(line))
        self._dependencies(folder)
        if not re.search(r"--no-(root|self|(install|emit)-(project|workspace))", line):
            self._own_package(folder, is_editable="--no-editable" not in line)

    def _dependencies(self, folder: str) -> None:
        """Follow what a Python package depends on."""
        package = PythonPackage(self._project, folder)
        _require(not package.has_other_local_packages)
        for each in (package, *package.members):
            self._add(*self._project.matching([*python_package.MANIFESTS, "{uv,poetry}.toml"], each.folder))
        for member in package.members:
            _require(self._is_own(folder) and member.is_replaceable(is_editable=False))

    def _own_package(self, folder: str, *, is_editable: bool) -> None:
        """Accept the installation of the suite's package, whose code the lane replaces."""
        _require(self._is_own(folder))
        _require(PythonPackage(self._project, folder).is_replaceable(is_editable=is_editable))
        self._dependencies(folder)

    def _is_own(self, folder: str) -> bool:
        return self._suite.language == "python" and folder == self._suite.folder

    def _node_manager(self, line: str, words: list[str]) -> None:
        _require(not _OTHER_FOLDER.search(line))
        _require(
            not any(self._named(word.removeprefix("file:")) for word in words if re.search("[./]", word))
        )
        if re.search(r" (-g|--global|global)\b", line):
            # With no package, it installs the project.
            _require(sum(word[:1] != "-" for word in words) > 2)
            return
        # From a folder with no package.json, it looks further up.
        _require(folder := self._package_at(".", "package.json"))
        _require(not self._project.matching(["{binding.gyp,pnpm-workspace.yaml,.pnpmfile.*}"], folder))
        self._manifests(*node_suite.MANIFESTS, "{.npmrc,.yarnrc,.yarn/patches,.yarn/plugins}")
        package = node_suite.read_package(self._project, folder)
        declared = {key: each for key, each in package.items() if re.search("(?i)dependencies|works", key)}
        _require(not _LOCAL_NODE_PACKAGE.search(json.dumps(declared)))
        for hook in () if "--ignore-scripts" in words else _NODE_HOOKS:
            # A hook that installs again could go round for ever.
            script, workdir = package["scripts"].get(hook, ""), self._workdir
            _require(not re.search(r"\b(npm|pnpm|yarn)\b", script))
            self._script(script)
            self._workdir = workdir

    def _package_at(self, word: str, *manifests: str) -> str:
        """Return the project's folder whose manifest is at the place that a word names, or nothing."""
        paths = [path for name in manifests for path in self._named(posixpath.join(word, name))]
        paths = [path for path in paths if posixpath.basename(path) in manifests]
        return posixpath.dirname(paths[-1]) or "." if paths else ""

    def _manifests(self, *patterns: str) -> list[str]:
        """Add and return the files that match globs, which count from the command's folder."""
        found = [path for folder in self._named(".") for path in self._project.matching(patterns, folder)]
        self._add(*found)
        return found

    def _read(self, *words: str) -> None:
        for word in words:
            for part in filter(None, re.split(r"^-\w|[=@]|file:(?://)?", word)):
                self._add(*self._named(part))

    def _add(self, *paths: str) -> None:
        # The whole suite as an input would only do the work of Docker's cache, and more slowly.
        _require(not {".", self._suite.folder} & set(paths))
        self._found |= dict.fromkeys(paths)

    def _named(self, word: str) -> list[str]:
        """List the project's paths that a word stands for, where the command runs."""
        place, found = globs.fixed_part(joined(self._workdir, word)), []
        place = "/" if place == "." else place
        for copy, path in self._step.copies:
            if posixpath.commonpath([copy, place]) == place:
                found.append(path)
            elif posixpath.commonpath([copy, place]) == copy:
                found.append(joined(path, posixpath.relpath(place, copy)))
        return [
            path
            for path in dict.fromkeys(found)
            if not set(GENERATED) & set(path.split("/")) and self._project.holds_files(path)
        ]


def _require(is_known: object) -> None:
    if not is_known:
        raise UnknownReadsError
