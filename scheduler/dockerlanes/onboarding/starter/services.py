"""Turns Compose services into the services of a lane."""

import json
import posixpath
import re
import shlex
from dataclasses import dataclass, replace

from dockerlanes.inputs.mounts import WORKSPACE
from dockerlanes.onboarding.starter.compose import Service, Stack
from dockerlanes.onboarding.starter.image import SuiteImage, declared_image
from dockerlanes.onboarding.starter.project import Project, joined
from dockerlanes.onboarding.starter.roles import is_buildable, is_one_shot, server_in
from dockerlanes.onboarding.starter.servers import Server
from dockerlanes.onboarding.starter.tables import Table, as_name

_NOT_CARRIED_OVER = ("cap_add", "configs", "devices", "extra_hosts", "privileged", "secrets", "sysctls")
_DATA_FOLDER = re.compile(r"^/(var/lib|bitnami|data)\b|/data$")


@dataclass(frozen=True)
class Source:
    """How a service that runs the project's code gets it."""

    image: SuiteImage
    copy: list[str]
    folder: str
    env: dict[str, str]

    def apply(self, table: Table) -> None:
        table.set("image", self.image.name, "the same image as the tests")
        table.set("copy", self.copy, "without the tests, so that editing one keeps the snapshot")
        table.set("workdir", None if self.folder == "." else self.folder, "where its command runs")


class ServiceTables:
    """Writes one lane's services. With `on_localhost` each listens on the port that Compose publishes."""

    def __init__(
        self, project: Project, stack: Stack, lane: str, source: Source, *, on_localhost: bool
    ) -> None:
        self._project, self._stack, self._lane, self._source = project, stack, lane, source
        self._on_localhost = on_localhost
        self.images: list[Table] = []

    def table(self, service: Service, chosen: list[Service], app: Service | None) -> Table:
        one_shot, files = is_one_shot(self._stack, service), self._stack.files
        table = Table(
            ("lanes", self._lane, "services", as_name(service.name)), f"from {files[0]}" if files else ""
        )
        if not files:
            table.todo(
                f"the tests seem to use {service.name} at localhost: check its version and its settings"
            )
        server = None if one_shot else server_in(self._project, service)
        if self._runs_the_code(service, app):
            self._source.apply(table)
            table.set("init", None if one_shot else True, "so that it stops at once")
            service = replace(service, env=service.env | self._source.env)
        else:
            self._set_image(table, service)
            service = self._set_files(table, service, server)
        port = _main_port(service, server)
        if self._on_localhost:
            service, port = _on_published_port(table, service, server, port)
            service = _with_moved_ports(self._project, service, chosen)
        table.set("entrypoint", service.entrypoint, "replaces the image's")
        table.set("command", service.command, "what it runs")
        table.set("env", service.env, "its variables")
        after = [each for each in chosen if each.name in service.depends_on]
        if one_shot and not after:
            after = [each for each in chosen if not each.depends_on and not is_one_shot(self._stack, each)]
        table.set("after", [as_name(each.name) for each in after] or None, "these must be ready first")
        if one_shot:
            table.set("one-shot", True, "it must exit 0 before the tests start")
        else:
            _set_ready(table, service, server, port)
        user = service.keys.get("user") or ""
        table.set("user", user if re.fullmatch(r"[\w-]+(:[\w-]+)?", user) else None, "as in Compose")
        table.set("shm-size", service.keys.get("shm_size"), "as in Compose")
        if lost := [key for key in _NOT_CARRIED_OVER if service.keys.get(key)]:
            table.todo(f"{service.name} has `{'`, `'.join(lost)}` in Compose, which is not carried over")
        return table

    def _runs_the_code(self, service: Service, app: Service | None) -> bool:
        if service.build and (own := self._source.image.build):
            return service.build.dockerfile == own.dockerfile
        return bool(app and service.image and service.image == app.image)

    def _set_image(self, table: Table, service: Service) -> None:
        if service.build and is_buildable(self._project, service.build):
            name = f"{as_name(service.name)}-service"
            self.images.append(declared_image(name, service.build, service.build.target))
            table.set("image", name, "declared above")
            return
        image = (service.image or "").rstrip(":")
        table.set("image", image or as_name(service.name), "pulled if it is missing")
        if image != service.image:
            table.todo(f"name the image of {service.name}", "image")

    def _set_files(self, table: Table, service: Service, server: Server | None) -> Service:
        """Bring in the project's files that Compose mounts. Return the service with the paths that result."""
        copies, mounts = [], []
        commands = json.dumps([service.entrypoint, service.command])
        for target, path in service.binds.items():
            if (server and _DATA_FOLDER.search(target)) or not self._project.matching([path]):
                continue
            # A copy works with any engine and lets passes be reused, but its place is fixed.
            named = re.compile(rf"(?<![\w./]){re.escape(target)}(?![\w.-])")
            if named.search(commands) and re.fullmatch(r"[\w./-]+", path) and path != ".":
                commands = named.sub(joined(WORKSPACE, path), commands)
                copies.append(path)
            else:
                mounts.append(f"./{path}:{target}:ro")
        table.set("copy", copies or None, f"under {WORKSPACE}")
        table.set("mounts", mounts or None, "the project's files that it reads")
        workdir = service.keys.get("working_dir")
        table.set("workdir", workdir and posixpath.join("/", workdir), "as in Compose")
        entrypoint, command = json.loads(commands)
        return replace(service, entrypoint=entrypoint, command=command)


def _main_port(service: Service, server: Server | None) -> int | None:
    """Find the port that a service listens on: the one that its settings name, or else the usual one."""
    if not server:
        return next(iter(service.published), None)
    named = re.search(r"\s(?:--port|-p)[ =](\d+)", f" {service.command_text}")
    given = named[1] if named else service.env.get(server.port_variable or "", "")
    return int(given) if given.isdecimal() else server.port


def _moved_port(service: Service, server: Server | None) -> int | None:
    """Return the port that Compose publishes for a server, if that is another and the server can be told so."""
    if server and (server.port_variable or server.program) and _main_port(service, server) == server.port:
        published = service.published.get(server.port)
        return published if published != server.port else None
    return None


def _on_published_port(
    table: Table, service: Service, server: Server | None, port: int | None
) -> tuple[Service, int | None]:
    """Make a server listen where the tests look for it. Return it, and its port."""
    moved = _moved_port(service, server)
    for own, published in service.published.items():
        if own != published and published != moved:
            table.todo(
                f"Compose publishes the port {own} of {service.name} as {published}; here it stays {own}"
            )
    if not server or not moved:
        return service, port
    if server.port_variable:
        return replace(service, env=service.env | {server.port_variable: str(moved)}), moved
    command = service.command or [str(server.program)]
    words = ["--port", str(moved)]
    return replace(
        service, command=f"{command} {shlex.join(words)}" if isinstance(command, str) else command + words
    ), moved


def _with_moved_ports(project: Project, service: Service, chosen: list[Service]) -> Service:
    """Point a service at the servers that it waits for, where those now listen on their published ports."""
    for other in chosen:
        server = server_in(project, other)
        if other.name == service.name or not server or not (moved := _moved_port(other, server)):
            continue
        text = json.dumps([service.entrypoint, service.command, service.env])
        text = re.sub(rf"(@|//){re.escape(other.name)}(?=/)", rf"\g<0>:{server.port}", text)
        entrypoint, command, env = json.loads(re.sub(rf"\b{server.port}\b", str(moved), text))
        # The server's own clients read the same variable.
        if server.port_variable and other.name in service.depends_on:
            env[server.port_variable] = str(moved)
        service = replace(service, entrypoint=entrypoint, command=command, env=env)
    return service


def _set_ready(table: Table, service: Service, server: Server | None, port: int | None) -> None:
    if server and server.ready:
        option = f" --port={port}" if port != server.port else ""
        table.set("ready", {"run": server.ready + option}, "the tests start once this passes")
    elif service.health_check and not (server and server.program):
        table.set("ready", {"run": service.health_check}, "its health check in Compose")
    elif port:
        table.set("ready", {"port": port}, "the tests start once this port is open")
    else:
        table.todo(
            f"unless the image of {service.name} has a health check, add one such as ready = {{ port = 8080 }}"
        )
