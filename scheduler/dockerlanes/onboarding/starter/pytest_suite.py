"""Finds a pytest suite, with the files that pytest's own settings would collect."""

import configparser
import os
import posixpath
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from dockerlanes.onboarding.starter import run_lines
from dockerlanes.onboarding.starter.project import Project, is_inside, joined
from dockerlanes.onboarding.starter.pytest_skips import intended_skips
from dockerlanes.onboarding.starter.python_package import PythonPackage, ini_file, toml_file, value_at
from dockerlanes.onboarding.starter.suite import Suite

_DEFAULT_NAMES = ["test_*.py", "*_test.py"]
_NEVER_ENTERED = ["*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv"]


def find(project: Project, folder: str, others: list[str]) -> Suite | None:
    """Find the suite in a folder, without the files that the `others` exclude."""
    settings, package = _settings(project, folder), PythonPackage(project, folder)
    options = " ".join(_words(settings.get("addopts")))
    if not (files := _globs(project, folder, settings, options, others)):
        return None
    suite = Suite("pytest", "python", folder, files, run_lines.PYTEST, package.base_image, package.declared)
    django = re.search(r"""SETTINGS_MODULE['"],\s*['"]([\w.]+)""", project.read(joined(folder, "manage.py")))
    if django and "DJANGO_SETTINGS_MODULE" not in settings and "--ds" not in options:
        suite.env["DJANGO_SETTINGS_MODULE"] = django[1]
    coverage = package.declared + project.read(joined(folder, ".coveragerc"))
    if "--cov-fail-under" in options or ("--cov" in options and "fail_under" in coverage):
        suite.todos.append(
            ("split", "no part reaches the coverage minimum alone: combine their data, or remove `split`")
        )
    if "--doctest" in options:
        suite.todos.append(("files", "doctests run only in these files: add the other files that have some"))
    if re.search(r"(?:^| )(?:-n|--numprocesses)", options):
        # The parts already fill the cores.
        suite.run = suite.run.replace(" --junitxml", " -n0 --junitxml")
    sources = project.matching([joined(folder, "**/conftest.py"), *files])
    suite.allowed_skips = intended_skips(map(project.read, sources))
    _find_on_host(project, suite, package)
    return suite


def django_settings(project: Project, suite: Suite) -> str | None:
    """Name the settings from which pytest-django builds its test database, if it runs the migrations."""
    settings = _settings(project, suite.folder)
    options = " ".join(_words(settings.get("addopts")))
    if re.search("--no-?migrations|--create-db", options):
        return None
    named = re.search(r"--ds[= ](\S+)", options)
    return named[1] if named else (suite.env | settings).get("DJANGO_SETTINGS_MODULE")


def _settings(project: Project, folder: str) -> dict[str, Any]:
    """Read the first file that has settings for pytest, in pytest's order."""

    def section(name: str, title: str = "pytest") -> configparser.SectionProxy | None:
        parsed = ini_file(project, joined(folder, name))
        return parsed[title] if parsed.has_section(title) else None

    own = value_at(toml_file(project, joined(folder, "pyproject.toml")), "tool", "pytest")
    found = (
        *(
            value_at(toml_file(project, joined(folder, name)), "pytest")
            for name in ("pytest.toml", ".pytest.toml")
        ),
        *(section(name) for name in ("pytest.ini", ".pytest.ini")),
        value_at(own, "ini_options") or own,
        section("tox.ini"),
        section("setup.cfg", "tool:pytest"),
    )
    return next((dict(each) for each in found if isinstance(each, dict | configparser.SectionProxy)), {})


def _globs(
    project: Project, folder: str, settings: dict[str, Any], options: str, others: list[str]
) -> list[str]:
    names = _words(settings.get("python_files")) or _DEFAULT_NAMES
    if not settings and project.has(joined(folder, "manage.py")):
        names = [*names, "tests.py"]
    skipped = [f"**/{name.rstrip('/')}/*" for name in _words(settings.get("norecursedirs")) or _NEVER_ENTERED]
    skipped += re.findall(r"--ignore(?:-glob)?[= ](\S+)", options)
    exclusions = [*(joined(folder, f"!{each}") for each in skipped), *others]
    paths = [joined(folder, each) for each in _words(settings.get("testpaths"))]
    paths = [path for path in paths if is_inside(path) and project.matching([path])]
    if not paths:
        found = project.matching([*(joined(folder, f"**/{name}") for name in names), *exclusions])
        tops = {posixpath.relpath(path, folder).split("/")[0] for path in found}
        # One glob for the usual folder. Elsewhere, a new test must be found wherever it is put.
        paths = [joined(folder, tops.pop())] if tops in ({"tests"}, {"test"}) else [folder]
    # One glob has all the names, also those that no file has yet, so that no later test is missed.
    any_name = names[0] if len(names) == 1 else f"{{{','.join(names)}}}"
    wanted = [path if path.endswith(".py") else joined(path, f"**/{any_name}") for path in paths]
    wanted = [glob for glob in wanted if project.matching([glob, *exclusions])]
    found = project.matching(wanted)
    # pytest enters a folder of `testpaths` whatever its name.
    needed = [each for each in exclusions if project.matching([*wanted, each]) != found]
    return wanted and [*wanted, *needed]


def _words(value: object) -> list[str]:
    if isinstance(value, list):
        return list(map(str, value))
    try:
        return shlex.split(value) if isinstance(value, str) else []
    except ValueError:
        return str(value).split()


def _find_on_host(project: Project, suite: Suite, package: PythonPackage) -> None:
    here = [name for name in (".venv", "venv") if project.has(joined(suite.folder, f"{name}/bin/pytest"))]
    locked = [tool for tool in ("uv", "poetry") if project.has(joined(suite.folder, f"{tool}.lock"))]
    manager = next(filter(shutil.which, locked), None)
    pytest, active = shutil.which("pytest"), os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    prefixes = {"uv": shlex.join(["uv", "run", *package.uv_options]) + " ", "poetry": "poetry run "}
    if here:
        suite.host_prefix = f"{here[0]}/bin/"
    elif manager:
        suite.host_prefix = prefixes[manager]
    elif locked and not (pytest and active and Path(pytest).is_relative_to(active)):
        # A pytest from outside any environment would not have the locked packages.
        suite.host_prefix, suite.missing_tool = prefixes[locked[0]], locked[0]
    elif not pytest:
        suite.missing_tool = "pytest"
