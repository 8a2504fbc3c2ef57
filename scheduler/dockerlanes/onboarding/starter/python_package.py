"""Reads what a Python project declares, and says how an image gets its test dependencies."""

import configparser
import posixpath
import re
import shlex
import tomllib
from functools import cached_property
from typing import Any

from dockerlanes.onboarding.starter.project import Project, is_inside, joined
from dockerlanes.onboarding.starter.suite import Install
from dockerlanes.util.errors import InputError

MANIFESTS = (
    "{pyproject.toml,setup.py,setup.cfg,uv.lock,poetry.lock,pdm.lock,Pipfile,Pipfile.lock}",
    "{*requirements*,constraints*}.{txt,in}",
    "requirements/*.{txt,in}",
    "{tests,test}/*requirements*.txt",
)
# Options may stand before the command, as in `uv --no-cache sync`.
UV_SYNC = re.compile(r"\buv(?: +-\S+)* +sync\b[^&;\n]*")
_NOT_PACKAGES = {"tests", "test", "docs", "examples", "scripts", "benchmarks", "migrations", "alembic"}
_WITHOUT_DEV = re.compile(r"--no-dev|--no-default-groups|--no-group[= ]dev\b|--only-group")
# How uv.lock and poetry.lock name a package that comes from a folder.
_LOCAL_SOURCE = re.compile(
    r'(?m)^(?:source = \{ (?:editable|directory|virtual)|type = "directory"\nurl) = "(.+?)"'
)
# A dependency that comes from a path: in a table, or as a URL.
_LOCAL_DEPENDENCY = re.compile(r"[{,] *(?:path|workspace) *=|@ *(?:file:|\{root|\.)|file://")
# Settings with which a build runs the project's own code, or installs files outside its packages.
_SPECIAL_BUILD = re.compile(
    r"cmdclass|subprocess|os\.system|backend-path|hooks\.custom|\bbuild\.py|poetry\.build\]|force-include"
    r"|data[_-]files|shared-(?:data|scripts)|script-files|\bscripts *=(?! *\{)"
)
# The tables under `tool` that say what a build installs.
_PACKAGING = ("setuptools", "hatch.build", "poetry.packages", "poetry.include", "flit", "pdm.build", "uv")
_PYTEST = re.compile(r"(?im)^[^#\n]*\bpytest")


def toml_file(project: Project, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(project.read(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def ini_file(project: Project, path: str) -> configparser.ConfigParser:
    parsed = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    parsed.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parsed.read_string(project.read(path), path)
    except configparser.Error as error:
        raise InputError(f"{path} is not a valid INI file: {error}") from None
    return parsed


def value_at(table: Any, *keys: str) -> Any:
    """Return what nested tables hold under these keys, or None."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


class PythonPackage:
    def __init__(self, project: Project, folder: str) -> None:
        self._project, self.folder = project, folder
        self._pyproject = toml_file(project, joined(folder, "pyproject.toml"))
        self._manifests = project.matching(MANIFESTS, folder)

    @cached_property
    def declared(self) -> str:
        return "\n".join(self._project.read(path) for path in self._manifests if not path.endswith(".lock"))

    @property
    def base_image(self) -> str:
        if pinned := re.match(r"3\.\d+", self._read(".python-version")):
            return f"python:{pinned[0]}"
        required = str(value_at(self._pyproject, "project", "requires-python"))
        lowest = [int(minor) for minor in re.findall(r">=?\s*3\.(\d+)", required)]
        highest = [int(minor) - (sign == "<") for sign, minor in re.findall(r"(<=?|==)\s*3\.(\d+)", required)]
        return f"python:3.{min([max([12, *lowest]), *highest])}"

    @cached_property
    def import_folder(self) -> str:
        """The folder that must be on the path for the project's code to be imported."""
        in_src = self._project.matching(["src/**/*.py"], self.folder)
        return joined(self.folder, "src" if in_src and not self._has("src/__init__.py") else ".")

    @cached_property
    def packages(self) -> list[str]:
        """The top packages and modules, by their paths from `import_folder`. A namespace gives those in it."""
        found = self._project.matching(["**/*.py"], self.import_folder)
        paths = [posixpath.relpath(path, self.import_folder) for path in found]
        if self.import_folder == self.folder:
            tops = {path.split("/")[0] for path in paths if re.fullmatch(r"\w+/__init__\.py", path)}
            name = str(value_at(self._pyproject, "project", "name")).replace("-", "_")
            return sorted(tops - _NOT_PACKAGES | {f"{name}.py"} & set(paths))
        places = {posixpath.dirname(path) or path for path in paths}
        return sorted(each for each in places if not any(each.startswith(f"{other}/") for other in places))

    @cached_property
    def members(self) -> list["PythonPackage"]:
        """The project's other packages that the lock file installs, as in a uv workspace."""
        paths = _LOCAL_SOURCE.findall(self._read("uv.lock") + self._read("poetry.lock"))
        folders = {joined(self.folder, path) for path in paths} - {self.folder}
        return [PythonPackage(self._project, each) for each in sorted(filter(is_inside, folders))]

    @property
    def is_installable(self) -> bool:
        if value_at(self._pyproject, "tool", "poetry", "package-mode") is False:
            return False
        return "build-system" in self._pyproject or self._has("setup.py")

    @property
    def has_extensions(self) -> bool:
        return bool(re.search(r"ext[_-]modules|maturin|scikit[_-]build|meson-?py|cythonize", self.declared))

    @property
    def has_other_local_packages(self) -> bool:
        """Whether it depends on a package at a path that is not one of its `members`."""
        if re.search(
            r'(?m)^source = \{ path|^type = "file"', self._read("uv.lock") + self._read("poetry.lock")
        ):
            return True
        return not self.members and bool(_LOCAL_DEPENDENCY.search(self._settings + self._read("Pipfile")))

    def is_replaceable(self, *, is_editable: bool) -> bool:
        """Tell whether the current source takes the place of all that an installation makes of it."""
        if self.has_extensions or _SPECIAL_BUILD.search(self._settings):
            return False
        known = [joined(self.import_folder, name) for name in self.packages]
        known += [member.folder for member in self.members]
        # Code in another folder that the settings name may be installed too, as with `package-dir`.
        others = self._project.matching([joined(self.folder, "*/**/*.py"), *(f"!{each}" for each in known)])
        folders = {posixpath.relpath(path, self.folder).split("/")[0] for path in others} - {"tests", "test"}
        tables = [value_at(self._pyproject, "tool", *name.split(".")) for name in _PACKAGING]
        settings = str(tables) + self._read("setup.py") + self._read("setup.cfg")
        is_named = folders & set(re.findall(r"""(?m)(?:["'=] *|^ +)(?:\./)?([\w-]+)""", settings))
        return is_editable or (bool(self.packages) and not is_named)

    @property
    def uv_options(self) -> list[str]:
        """The options with which uv installs the extras and groups that have pytest."""
        extras, groups = _for_tests(self._extras), _for_tests(value_at(self._pyproject, "dependency-groups"))
        return [*(f"--extra={name}" for name in extras), *(f"--group={name}" for name in groups)]

    def is_tested_by(self, commands: str) -> bool:
        """Tell whether a Dockerfile's commands surely install pytest and the other test dependencies."""
        if re.search(r"\binstall\b[^&;\n]*\spytest\b", commands):
            return True
        syncs = UV_SYNC.findall(commands)
        in_dev = any(map(_PYTEST.search, self._group("dev")))
        if syncs and in_dev and not _WITHOUT_DEV.search(syncs[-1]) and "UV_NO_DEV" not in commands:
            return True
        names = {posixpath.basename(name) for name in re.findall(r"(?:-r|--requirement)[ =]?(\S+)", commands)}
        return any(posixpath.basename(path) in names for path in self._test_requirements)

    def install(self, *, from_nothing: bool) -> Install:
        """Install the test dependencies, and on an official image the others too."""
        commands, with_project = self._commands(from_nothing)
        install = Install(reads=list(self._manifests) if commands else [])
        for member in self.members if commands else ():
            install.reads += [*member._manifests, *member._build_files()]
            install.writes += ["*.egg-info"]
        if with_project:
            install.reads += self._build_files()
            install.writes += ["*.egg-info"]
            if re.search(r"setuptools[_-]scm|hatch-vcs", self.declared):
                install.lines += [
                    "# The build has no git history.",
                    "ARG SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0",
                ]
                written = re.findall(r"(?:version[_-]file|write_to)\W+([\w/.]+\.py)", self.declared)
                install.writes += map(posixpath.basename, written)
        plugins = ["pytest", *["pytest-django"] * self._has("manage.py")]
        if missing := [name for name in plugins if name not in self.declared or not commands]:
            modules = ", ".join(name.replace("-", "_") for name in missing)
            commands.append(f'python3 -c "import {modules}" || python3 -m pip install {" ".join(missing)}')
        if not from_nothing:
            install.lines += ["# The image may have no pip, or Debian's.", "ARG PIP_BREAK_SYSTEM_PACKAGES=1"]
            commands = ['python3 -c "import pip" || python3 -m ensurepip', *commands]
        install.lines += ["# What the tests need.", *(f"RUN {command}" for command in commands)]
        return install

    def _commands(self, from_nothing: bool) -> tuple[list[str], bool]:
        """Return the commands that install what is declared, and whether they build the project too."""
        pip = "python3 -m pip install"
        extras = _for_tests(self._extras)
        groups = _for_tests(value_at(self._pyproject, "dependency-groups"))
        if not from_nothing and not _PYTEST.search(self.declared):
            return [], False
        if self._has("uv.lock"):
            export = shlex.join(["uv", "export", "--frozen", "--no-hashes", *self.uv_options])
            # An image for production may set these. One overrides --group, and the other forbids --frozen.
            export = export if from_nothing else f"env -u UV_NO_DEV -u UV_LOCKED {export}"
            return [
                f"{pip} uv && {export} > /tmp/locked.txt && {pip} -r /tmp/locked.txt"
            ], self.is_installable
        if self._has("poetry.lock") or _PYTEST.search(str(value_at(self._pyproject, "tool", "poetry"))):
            which = "--all-extras" if self.is_installable else "--no-root"
            command = f"{pip} poetry && POETRY_VIRTUALENVS_CREATE=false poetry install --all-groups {which}"
            return [command], self.is_installable
        if self._has("Pipfile.lock"):
            return [f"{pip} pipenv && pipenv install --system --dev"], False
        files = [posixpath.relpath(path, self.folder) for path in self._test_requirements[:1]]
        if from_nothing and self._has("requirements.txt"):
            files = list(dict.fromkeys(["requirements.txt", *files]))
        words = [word for path in files for word in ("-r", path)] + [f"--group={name}" for name in groups]
        is_package = self.is_installable or ("project" in self._pyproject and bool(self.packages))
        editable = any(re.search(r"(?m)^(-e +)?\.", self._read(path)) for path in files)
        if is_package and (from_nothing or extras):
            words += ["-e", f".[{','.join(extras)}]" if extras else "."]
            editable = True
        elif "project" in self._pyproject and (from_nothing or extras):
            more = "".join(f" --extra={shlex.quote(name)}" for name in extras)
            listed = f"{pip} uv && uv pip compile pyproject.toml{more} > /tmp/listed.txt"
            return [f"{listed} && {pip} --upgrade pip && {pip} -r /tmp/listed.txt {shlex.join(words)}"], False
        upgrade = [f"{pip} --upgrade pip"] if groups else []
        return ([*upgrade, f"{pip} {shlex.join(words)}"] if words else []), editable

    @property
    def _extras(self) -> Any:
        config = ini_file(self._project, joined(self.folder, "setup.cfg"))
        if "options.extras_require" in config:
            return dict(config["options.extras_require"])
        in_setup = re.findall(r"""(?s)['"](\w+)['"]\s*:\s*\[(.*?)\]""", self._read("setup.py"))
        return value_at(self._pyproject, "project", "optional-dependencies") or dict(in_setup)

    @cached_property
    def _test_requirements(self) -> list[str]:
        """The requirements files that have pytest, first those that are named for tests."""
        found = [
            path
            for path in self._manifests
            if path.endswith(".txt") and _PYTEST.search(self._project.read(path))
        ]
        return sorted(found, key=lambda path: ("test" not in path, len(path)))

    def _group(self, name: str, parents: tuple[str, ...] = ()) -> list[str]:
        """List the requirements of a dependency group, with those of the groups that it includes."""
        entries, found = value_at(self._pyproject, "dependency-groups", name), list[str]()
        for entry in entries if isinstance(entries, list) and name not in parents else ():
            included = value_at(entry, "include-group")
            found += self._group(str(included), (*parents, name)) if included else [str(entry)]
        return found

    def _build_files(self) -> list[str]:
        """List what a build of the package may read: its code, and the files that its settings name."""
        words = set(re.findall(r"[\w./-]+", self._settings))
        tops = self._project.matching(["*"], self.folder)
        named = [
            path
            for path in tops
            if posixpath.dirname(path) == self.folder.removeprefix(".")
            and (name := posixpath.basename(path))[0] != "."
            and (name in words or re.match("(?i)readme|licen[sc]e|copying|notice|hatch_build", name))
        ]
        in_src = self.import_folder != self.folder
        return named + (
            [self.import_folder] if in_src else [joined(self.folder, each) for each in self.packages]
        )

    @property
    def _settings(self) -> str:
        return "".join(map(self._read, ("pyproject.toml", "setup.py", "setup.cfg")))

    def _has(self, name: str) -> bool:
        return self._project.has(joined(self.folder, name))

    def _read(self, name: str) -> str:
        return self._project.read(joined(self.folder, name))


def _for_tests(lists: Any) -> list[str]:
    """Choose the extras or groups that have pytest: those named for tests, or else the first."""
    found = (
        [name for name, each in lists.items() if _PYTEST.search(str(each))] if isinstance(lists, dict) else []
    )
    return [name for name in found if "test" in name] or found[:1]
