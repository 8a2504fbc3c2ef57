"""Declares the image that a suite runs in: its dependencies, and none of the project's source.

The project's own Dockerfile is built as it is, but only when one of its `inputs` changes. The source in that image
is then out of date, so a second Dockerfile deletes it, and adds what only the tests need. Where it is not known
what a RUN line reads of the source, there are no `inputs`, and Docker's cache decides.
"""

import posixpath
import re
import shlex
import textwrap
from dataclasses import dataclass, field

from dockerlanes.inputs.mounts import WORKSPACE
from dockerlanes.onboarding.starter import go_suite, node_suite, old_source, python_package
from dockerlanes.onboarding.starter.build_reads import BuildReads, UnknownReadsError
from dockerlanes.onboarding.starter.compose import Build, Service
from dockerlanes.onboarding.starter.dockerfile import Dockerfile, Stage
from dockerlanes.onboarding.starter.project import Project, joined
from dockerlanes.onboarding.starter.python_package import UV_SYNC, PythonPackage
from dockerlanes.onboarding.starter.suite import Install, Suite
from dockerlanes.onboarding.starter.tables import Table, printable, todo_line
from dockerlanes.registry.fields import as_variable

MANIFESTS = {"python": python_package.MANIFESTS, "node": node_suite.MANIFESTS, "go": go_suite.MANIFESTS}


@dataclass
class SuiteImage:
    name: str
    tables: list[Table] = field(default_factory=list)
    # The Dockerfile to write, by its path.
    files: dict[str, str] = field(default_factory=dict)
    # What it is built on, if that is the project's own Dockerfile.
    stage: Stage | None = None
    build: Build | None = None


def declared_image(name: str, build: Build, target: str | None) -> Table:
    """Declare an image that Docker's own cache keeps current."""
    table = Table(("images", name), f"your {build.dockerfile}")
    table.set("context", build.context, "what it is built from")
    if build.dockerfile != joined(build.context, "Dockerfile"):
        table.set("dockerfile", build.dockerfile, "from the project's root")
    table.set("target", target, "the stage to build")
    table.set("args", build.args, "as in the Compose file")
    return table


def image_for(project: Project, suite: Suite, build: Build | None, app: Service | None) -> SuiteImage:
    """Build on the project's Dockerfile if it suits the language, or else on an official image."""
    dockerfile = Dockerfile(project, build) if build else None
    if not dockerfile or not (stage := dockerfile.stage_for(suite.language)):
        install = _install(project, suite, None)
        lines = [f"FROM {app.image if app else suite.base_image}", *_install_lines(suite, install)]
        lines += old_source.as_one_step(old_source.deletion(suite, install) if install.reads else [])
        return _test_image(project, suite, lines, install, None)

    own = _own_image(project, suite, dockerfile, stage)
    install, has_source = _install(project, suite, stage.commands), dockerfile.copies_source(suite.language)
    # Compose may mount the source where the image has none, and a command may name that place.
    places = dict(stage.copies) | (app.binds if app else {})
    places = {place: path for place, path in places.items() if dockerfile.is_source(path, suite.language)}
    lines = []
    if UV_SYNC.search(stage.commands) and not re.search(r"venv/bin|UV_PROJECT_ENVIRONMENT", stage.commands):
        lines += [
            "# Where `uv sync` put the programs.",
            f"ENV PATH={joined(stage.workdir, '.venv/bin')}:$PATH",
        ]
    commands = old_source.linking(project, places)
    if install.reads:
        # The installation needs the packages that are in the project's folder already.
        lines, commands = lines + old_source.as_one_step(commands), []
    commands += old_source.deletion(suite, install, stage) if has_source or install.reads else []
    commands += old_source.uninstallation(project, suite, dockerfile) if has_source else []
    lines += _install_lines(suite, install) + old_source.as_one_step(commands)
    image = SuiteImage(own.path[-1])
    if lines:
        variable = f"{as_variable(image.name)}_IMAGE"
        lines = ["USER root", *lines, f"USER {stage.user}"] if stage.user else lines
        image = _test_image(
            project, suite, [f"ARG {variable}", f"FROM ${variable}", *lines], install, image.name
        )
    return SuiteImage(image.name, [own, *image.tables], image.files, stage, build)


def _own_image(project: Project, suite: Suite, dockerfile: Dockerfile, stage: Stage) -> Table:
    name, build, is_last = f"{suite.name}-base", dockerfile.build, stage is dockerfile.stages[-1]
    target = None if is_last else stage.name or None
    table = declared_image(name, build, target)
    if dockerfile.copies_source(suite.language):
        flags = ["-f", build.dockerfile] if build.dockerfile != joined(build.context, "Dockerfile") else []
        flags += ["--target", target] if target else []
        flags += [word for key, value in build.args.items() for word in ("--build-arg", f"{key}={value}")]
        command = f'{shlex.join(["docker", "build", *flags])} -t "$IMAGE_TAG" {shlex.quote(build.context)}'
        try:
            inputs = _inputs(project, suite, dockerfile, stage if target else dockerfile.stages[-1])
        except UnknownReadsError as error:
            why = (
                f"Every edit builds this again, since `RUN {textwrap.shorten(str(error), 60, placeholder=' ...')}` "
                f"may read any file that was copied (so list .git in .dockerignore). For fewer builds, replace "
                f"this table's keys with `build`, set to `{command}`, and `inputs`: the Dockerfile and all that "
                "its RUN lines read."
            )
            table.set("context", build.context, why)
        else:
            table = Table(("images", name), f"your {build.dockerfile}, as it is")
            table.set("build", command, "a command, so that `inputs` decides when to build")
            table.set("inputs", inputs, "must name all that a RUN line reads: no other edit builds it")
    if not is_last and not target:
        table.todo(
            f"only the stage `FROM {stage.base}` can run the tests: name it with `AS`, and build that target"
        )
    return table


def _inputs(project: Project, suite: Suite, dockerfile: Dockerfile, stage: Stage) -> list[str]:
    """List the files on which a stage depends, or raise `UnknownReadsError` with the command that hides them."""
    reads = []
    for step in stage.steps:
        # Without the source, all that it can read is an input anyway.
        if any(dockerfile.is_source(path, suite.language) for _, path in step.copies):
            try:
                reads += BuildReads(project, suite, step).paths()
            except UnknownReadsError:
                raise UnknownReadsError(step.written) from None
    globs = [joined(folder, glob) for folder in (".", suite.folder) for glob in MANIFESTS[suite.language]]
    return dockerfile.inputs(suite.language, stage, project.matching(globs), reads)


def _install(project: Project, suite: Suite, commands: str | None) -> Install:
    """Find what to install after a Dockerfile's commands, or with None on an official image."""
    if suite.language != "python":
        return (node_suite.install if suite.language == "node" else go_suite.install)(
            project, suite, commands
        )
    package = PythonPackage(project, suite.folder)
    install = (
        Install() if package.is_tested_by(commands or "") else package.install(from_nothing=commands is None)
    )
    if package.has_extensions:
        install.lines.append(
            todo_line("no compiled extension is kept: build yours at the start of the lane's `run`")
        )
    return install


def _install_lines(suite: Suite, install: Install) -> list[str]:
    copy = [f"COPY . {WORKSPACE}", f"WORKDIR {joined(WORKSPACE, suite.folder)}"]
    return [*copy, *install.lines] if install.reads else install.lines


def _test_image(
    project: Project, suite: Suite, lines: list[str], install: Install, base: str | None
) -> SuiteImage:
    name, path = f"{suite.name}-image", f"scenarios/{suite.name}/Dockerfile"
    table = Table(("images", name), "what the tests need, without the source")
    table.set("needs", base and [base], "it is built on that image")
    if install.reads:
        reads = list(dict.fromkeys([path, *install.reads]))
        argument = f' --build-arg {as_variable(base)}_IMAGE="$LANE_IMAGE_{as_variable(base)}"' if base else ""
        docker = f'docker build -f {path}{argument} -t "$IMAGE_TAG" -'
        command = f"tar -c --no-xattrs -f - {shlex.join(reads)} |\n  {docker}\n"
        table.set("build", command, "only these files go into the build, whatever .dockerignore says")
        manifests = project.matching(MANIFESTS[suite.language], suite.folder)
        inputs = [path, *(each for each in reads if each in manifests)]
        table.set("inputs", inputs, "an edit of any other file builds nothing")
    else:
        table.set("context", posixpath.dirname(path), "its Dockerfile is there")
    header = f"# The image of the lane {suite.name}. The lane's `copy` brings the source to {WORKSPACE}."
    return SuiteImage(name, [table], {path: "\n".join(map(printable, [header, *lines])) + "\n"})
