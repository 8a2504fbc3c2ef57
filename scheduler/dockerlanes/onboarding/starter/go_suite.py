"""Finds the tests of a Go module."""

import re
import shutil

from dockerlanes.evidence.declarations import GO_TEST_TAG
from dockerlanes.onboarding.starter import run_lines
from dockerlanes.onboarding.starter.project import Project, joined
from dockerlanes.onboarding.starter.suite import Install, Suite

MANIFESTS = ("{go.mod,go.sum}",)


def find(project: Project, folder: str, others: list[str]) -> Suite | None:
    """Find the suite in a folder, without the files that the `others` exclude."""
    module, glob = project.read(joined(folder, "go.mod")), joined(folder, "**/*_test.go")
    if not module or not (found := project.matching([glob, *others])):
        return None
    nested = [f"!{path.removesuffix('/go.mod')}" for path in project.matching(["*/**/go.mod"], folder)]
    exclusions = [joined(folder, "!vendor"), "!**/testdata", *nested]
    files = [
        glob,
        *(each for each in exclusions if project.matching([glob, each]) != project.matching([glob])),
    ]
    version = re.search(r"(?m)^go (\d+\.\d+)", module)
    suite = Suite("go", "go", folder, files, run_lines.GO, f"golang:{version[1] if version else 1}", module)
    if tags := sorted({tag for path in found for tag in GO_TEST_TAG.findall(project.read(path))}):
        suite.env["GOFLAGS"] = f"-tags={','.join(tags)}"
    suite.missing_tool = next((tool for tool in ("go", "gotestsum") if not shutil.which(tool)), None)
    return suite


def install(project: Project, suite: Suite, commands: str | None) -> Install:
    """Install what the tests need, after a Dockerfile's `commands` or on an official image."""
    steps = [] if "go mod download" in (commands or "") else ["go mod download"]
    if "gotestsum" not in (commands or ""):
        steps.append("command -v gotestsum || GOTOOLCHAIN=auto go install gotest.tools/gotestsum@v1.12.0")
    lines = ["# What the tests need.", *(f"RUN {step}" for step in steps)] if steps else []
    return Install(lines, project.matching(MANIFESTS, suite.folder) if "go mod download" in steps else [])
