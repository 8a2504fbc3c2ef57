"""Finds the suite that a package.json runs with `node --test`, Jest, Vitest or Mocha."""

import json
import posixpath
import re
import shlex
import shutil
from typing import Any

from dockerlanes.onboarding.starter import run_lines
from dockerlanes.onboarding.starter.project import Project, is_inside, joined
from dockerlanes.onboarding.starter.python_package import value_at
from dockerlanes.onboarding.starter.suite import Install, Suite
from dockerlanes.util.errors import InputError

MANIFESTS = (
    "**/package.json",
    "{package-lock.json,npm-shrinkwrap.json,yarn.lock,.yarnrc.yml,pnpm-lock.yaml,pnpm-workspace.yaml}",
    "{patches,.yarn/releases,prisma/*.prisma}",
)
_MANAGERS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_EXTENSIONS = ("js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx")
_LINES = {
    "node": run_lines.NODE,
    "jest": run_lines.JEST,
    "vitest": run_lines.VITEST,
    "mocha": run_lines.MOCHA,
}
_DEFAULT_FILES = {
    "node": ("**/*.test", "**/*-test", "**/*_test", "**/test-*", "**/test", "**/test/**/*"),
    "jest": ("**/*.test", "**/*.spec", "**/__tests__/**/*"),
    "vitest": ("**/*.test", "**/*.spec"),
    "mocha": ("test/*",),
}
_TAKES_A_PATH = {"-r", "--require", "--import", "--loader", "-c", "--config", "--file", "--root", "--rootDir"}
# Options of a script that the lane's own line replaces.
_REPLACED = re.compile(
    r"run|--test|--recursive|--watch\w*|--passWithNoTests|(-R|--(test-)?reporter[\w-]*)(=.*)?"
)
# The value is a list in brackets, a quoted text, a YAML list or the rest of the line.
_SPEC = re.compile(r"""\bspec\W?\s*:\s*(\[[^\]]*\]|(['"]).*?\2|(?:-.*\s*)+|.*)""")
_DECLARES_TEST = re.compile(r"(?<![\w.])(?:describe|context|suite|it|specify|test)(?:\.\w+)?\s*\(")


def read_package(project: Project, folder: str) -> dict[str, Any]:
    path = joined(folder, "package.json")
    try:
        package = dict(json.loads(project.read(path))) if project.has(path) else {}
        return package | {
            "scripts": {key: str(each) for key, each in dict(package.get("scripts") or {}).items()}
        }
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read as a package file: {error}") from None


def manager(project: Project, folder: str) -> str:
    return next((tool for lock, tool in _MANAGERS.items() if project.has(joined(folder, lock))), "npm")


def missing_on_host(project: Project, folder: str) -> str | None:
    package, tool = read_package(project, folder), manager(project, folder)
    if not shutil.which(tool):
        return tool
    installed = any((project.root / folder / name).exists() for name in ("node_modules", ".pnp.cjs"))
    return "node_modules" if _has_dependencies(package) and not installed else None


def find(project: Project, folder: str, others: list[str]) -> Suite | None:
    """Find the suite in a folder, without the files that the `others` exclude."""
    package = read_package(project, folder)
    commands = _commands(package["scripts"], "test")
    found = [(runner, words) for words in commands if (runner := _runner(words))]
    if not found:
        return None
    runner, words = found[0]
    at = next(at for at, word in enumerate(words) if _program(word) == runner)
    options, named = _arguments(project, folder, words[at + 1 :])
    specs = _mocha_specs(project, folder) if runner == "mocha" else None
    if not (files := _globs(project, folder, runner, named + (specs or []), "--recursive" in words, others)):
        return None
    if runner == "mocha":
        # Mocha loads a file without tests too, and its hooks then hold for all, so every part needs it.
        helpers = _without_tests(project, files)
        files += [f"!{path}" for path in helpers]
        paths = (shlex.quote(posixpath.relpath(path, folder)) for path in helpers)
        options += [f"--file {path}" for path in paths if not {path, f"./{path}"} & set(options)]
        options += [run_lines.MOCHA_ONLY_LANE_FILES] if specs is not None else []
    run = re.sub(
        r"^(node|npx vitest run|npx \w+)", lambda head: " ".join([head[0], *options]), _LINES[runner]
    )
    version = re.search(
        r"\d+", project.read(joined(folder, ".nvmrc")) or project.read(joined(folder, ".node-version"))
    )
    suite = Suite(
        runner, "node", folder, files, run, f"node:{version[0] if version else 22}", json.dumps(package)
    )
    suite.env = dict(word.split("=", 1) for word in words[:at] if re.match(r"\w+=[^$]*\Z", word))
    if flags := [word for word in words[:at] if word.startswith("--experimental-")]:
        suite.env["NODE_OPTIONS"] = " ".join(flags)
    suite.env |= run_lines.JEST_ENV if runner == "jest" else {}
    suite.missing_tool = missing_on_host(project, folder)
    if not suite.missing_tool and runner == "jest":
        suite.missing_tool = (
            None if (project.root / folder / "node_modules/jest-junit").exists() else "jest-junit"
        )
    if rest := [shlex.join(each) for each in commands if each is not words]:
        suite.todos.append(
            ("run", f"the test script also runs `{'`, `'.join(rest)}`: add it here, or as a lane")
        )
    settings = suite.dependencies + "".join(
        map(project.read, project.matching(["{jest,vitest}.config.*", ".mocharc*"], folder))
    )
    if key := re.search(
        r"\b(testMatch|testRegex|testPathIgnorePatterns|projects|include|spec)\W?\s*:", settings
    ):
        suite.todos.append(
            ("files", f"{runner}'s settings have `{key[1]}`: check that these are the same files")
        )
    return suite


def install(project: Project, suite: Suite, commands: str | None) -> Install:
    """Install what the tests need, after a Dockerfile's `commands` or on an official image."""
    package, folder = read_package(project, suite.folder), suite.folder
    installs = re.findall(r"\b(?:npm (?:ci|install|i)|yarn|pnpm (?:install|i))\b(?! -g)", commands or "")
    is_production = re.search(
        r"--omit[= ]dev|--only[= ]prod|--prod|NODE_ENV[= ]\W?prod|\bprune\b", commands or ""
    )
    steps = []
    if _has_dependencies(package) and (is_production or not installs):
        tool = manager(project, folder)
        npm = "npm ci" if project.has(joined(folder, "package-lock.json")) else "npm install"
        command = f"corepack enable && {tool} install --frozen-lockfile" if tool in ("yarn", "pnpm") else npm
        steps.append(f"export NODE_ENV=development CI=true; {command}")
        if project.has(joined(folder, "prisma/schema.prisma")):
            steps.append("npx prisma generate")
    reads = project.matching(MANIFESTS, folder) if steps else []
    if suite.runner == "jest" and '"jest-junit"' not in suite.dependencies:
        # Outside the project, where Node still finds it and the lock file stays as it is.
        steps.append(
            "npm install --prefix /opt/junit jest-junit && ln -s /opt/junit/node_modules /node_modules"
        )
    lines = ["# What the tests need.", *(f"RUN {step}" for step in steps)] if steps else []
    return Install(lines, reads)


def _mocha_specs(project: Project, folder: str) -> list[str] | None:
    """List the paths and globs under `spec` in Mocha's settings. Return None if there is no such key."""
    texts = [*map(project.read, project.matching([".mocharc*"], folder))]
    texts.append(json.dumps(read_package(project, folder).get("mocha")))
    if not (match := _SPEC.search("\n".join(texts))):
        return None
    words = re.findall(r"(?:\{[^{}\s]*\}|[\w./*@-])+", match[1])
    return [word for word in words if is_inside(joined(folder, word)) and project.matching([word], folder)]


def _without_tests(project: Project, files: list[str]) -> list[str]:
    """List the files that declare no test, unless none seems to."""
    paths = project.matching(files)
    found = [path for path in paths if not _DECLARES_TEST.search(project.read(path))]
    return found if found != paths else []


def _has_dependencies(package: dict[str, Any]) -> bool:
    return bool(value_at(package, "dependencies") or value_at(package, "devDependencies"))


def _commands(scripts: dict[str, str], name: str) -> list[list[str]]:
    """List the commands of a script and of the scripts that it runs, each as its words."""
    found: list[list[str]] = []
    rest = {key: each for key, each in scripts.items() if key != name}
    for command in re.split(r"&&|;", f"{scripts.get(f'pre{name}', '')};{scripts.get(name, '')}"):
        called = re.fullmatch(r"\s*(?:npm run|yarn(?: run)?|pnpm(?: run)?) (\S+)\s*", command)
        try:
            found += _commands(rest, called[1]) if called and called[1] in rest else [shlex.split(command)]
        except ValueError:
            found.append(command.split())
    return [words for words in found if words and words[0] != "echo"]


def _program(word: str) -> str:
    return posixpath.basename(word).removesuffix(".js").lstrip("_")


def _runner(words: list[str]) -> str | None:
    programs = set(map(_program, words))
    named = [name for name in ("jest", "vitest", "mocha") if name in programs]
    return named[0] if named else "node" if {"node", "--test"} <= programs else None


def _arguments(project: Project, folder: str, words: list[str]) -> tuple[list[str], list[str]]:
    """Divide a runner's arguments into the options to keep, and the paths and globs of its tests."""
    options, paths = [], []
    for before, word in zip(["", *words], words, strict=False):
        if _REPLACED.fullmatch(word) or re.fullmatch(r"-R|--(test-)?reporter[\w-]*", before):
            continue
        is_path = is_inside(joined(folder, word)) and word[:1] not in "-" and project.matching([word], folder)
        if is_path and before not in _TAKES_A_PATH and not re.search("(?i)ignore|exclude|setup", before):
            paths.append(word)
        else:
            options.append(shlex.quote(word))
    return options, paths


def _globs(
    project: Project, folder: str, runner: str, named: list[str], recursive: bool, others: list[str]
) -> list[str]:
    recursive = recursive or "recursive" in "".join(
        map(project.read, project.matching([".mocharc*"], folder))
    )
    folders = [path for path in named if (project.root / folder / path).is_dir()]
    if runner == "mocha":
        stems = [joined(path, "**/*" if recursive else "*") for path in (folders if named else ["test"])]
    else:
        stems = [
            joined(path, stem) for path in (folders if named else ["."]) for stem in _DEFAULT_FILES[runner]
        ]
    wanted = [path for path in named if path not in folders]
    wanted += [f"{stem}.{extension}" for stem in stems for extension in _EXTENSIONS]
    exclusions = [*others, *(joined(folder, f"!{name}") for name in ("dist", "build"))]
    kept: list[str] = []
    for glob in (joined(folder, each) for each in wanted):
        if project.matching([*kept, glob, *exclusions]) != project.matching([*kept, *exclusions]):
            kept.append(glob)
    needed = [each for each in exclusions if project.matching([*kept, each]) != project.matching(kept)]
    return kept and [*kept, *needed, *["!**/node_modules"] * any("**/" in glob for glob in kept)]
