"""Fills in a lane that runs in a container: its image, its source, its variables and its services."""

import re

from dockerlanes.inputs.mounts import WORKSPACE
from dockerlanes.onboarding.starter import migrations
from dockerlanes.onboarding.starter.compose import Build, Service, Stack
from dockerlanes.onboarding.starter.image import image_for
from dockerlanes.onboarding.starter.project import Project, joined
from dockerlanes.onboarding.starter.python_package import PythonPackage
from dockerlanes.onboarding.starter.roles import is_one_shot, needed_services, server_in
from dockerlanes.onboarding.starter.services import ServiceTables, Source
from dockerlanes.onboarding.starter.suite import Suite
from dockerlanes.onboarding.starter.tables import Table
from dockerlanes.util import globs

_LOADS_DOTENV = re.compile(r"dotenv|environ|decouple|pydantic.settings|viper")


class ContainerLane:
    def __init__(
        self, project: Project, suite: Suite, stack: Stack, app: Service | None, build: Build | None
    ) -> None:
        """`app` is the Compose service that runs the suite's code. Without one, the tests expect localhost."""
        self._project, self._suite, self._stack, self._app = project, suite, stack, app
        self._services = needed_services(stack, app)
        self.image = image_for(project, suite, build, app)
        self._copy = [".", *(f"!{path}" for path in project.unwanted(suite.folder))]
        # What the tests share, such as conftest.py, may be a migration's too, so only their own files are left out.
        tests = [f"!{glob}" for glob in globs.inclusions(suite.files)]
        self._source = Source(
            self.image, [*self._copy, "!scenarios", *tests], suite.folder, self._import_path()
        )
        self._env = self._variables()

    def tables(self, lane: Table) -> list[Table]:
        """Fill in the lane's table. Return it, after its images and before its services."""
        suite, on_localhost = self._suite, bool(self._services) and not self._app
        writer = ServiceTables(
            self._project, self._stack, suite.name, self._source, on_localhost=on_localhost
        )
        services = [writer.table(service, self._services, self._app) for service in self._services]
        sets_up = any(
            is_one_shot(self._stack, each) or "/docker-entrypoint-initdb.d" in "".join(each.binds)
            for each in self._services
        )
        run = suite.run
        if migration := self._migration(lane, sets_up):
            services.append(self._migration_table(migration, [each.path[-1] for each in services]))
            run = run.replace(" --junitxml", f"{migration.runner_option} --junitxml")
        lane.set("image", self.image.name, "declared above")
        lane.set("copy", self._copy, "the source as it is now, without what git ignores")
        suite.set_tests(lane, run)
        lane.set("cache", "go" if suite.language == "go" else None, "keeps compiled packages from run to run")
        lane.set(
            "network", "shared" if on_localhost else None, "each part finds its own services at localhost"
        )
        lane.set(
            "snapshot", True if sets_up or migration else None, "migrate once; each part starts from a copy"
        )
        lane.set(
            "env", self._env, f"as for {self._app.name} in Compose" if self._app else "the tests' variables"
        )
        self._note_gaps(lane, services)
        return [*self.image.tables, *writer.images, lane, *services]

    def _import_path(self) -> dict[str, str]:
        if self._suite.language != "python":
            return {}
        package = PythonPackage(self._project, self._suite.folder)
        own = [joined(WORKSPACE, each.import_folder) for each in (package, *package.members)]
        given = (self.image.stage.env if self.image.stage else {}) | (self._app.env if self._app else {})
        return {
            "PYTHONPATH": ":".join(
                dict.fromkeys(filter(None, [*own, *given.get("PYTHONPATH", "").split(":")]))
            )
        }

    def _variables(self) -> dict[str, str]:
        suite, env = self._suite, dict[str, str]()
        # The code may load these files itself, and the container gets none that git ignores.
        if not self._app or _LOADS_DOTENV.search(suite.dependencies):
            for name in (".env", ".env.test"):
                env |= self._stack.env_files.read(joined(suite.folder, name))
        env |= self._app.env if self._app else {}
        env = {name: value for name, value in env.items() if not name.startswith(("COMPOSE_", "DOCKER_"))}
        if suite.language == "node" and "NODE_ENV" in env | (
            self.image.stage.env if self.image.stage else {}
        ):
            env["NODE_ENV"] = "test"
        if suite.language == "go":
            env["GOCACHE"] = "${LANE_CACHE}"
        return env | suite.env | self._source.env

    def _migration(self, lane: Table, sets_up: bool) -> migrations.Migration | None:
        """Find a migration that no Compose service runs already."""
        one_shots = [each for each in self._services if is_one_shot(self._stack, each)]
        servers = [server_in(self._project, each) for each in self._services if each not in one_shots]
        if not any(server and server.keeps_schema for server in servers):
            return None
        migrates = any(each.build or "migrat" in each.name + each.command_text for each in one_shots)
        migration = migrations.find(self._project, self._suite)
        if (
            not migration
            and not sets_up
            and (folder := migrations.unexplained_folder(self._project, self._suite))
        ):
            lane.todo(
                f"unless the tests apply {folder} themselves, add a `one-shot` service that does, and `snapshot`"
            )
        return migration if migration and (migration.runner_option or not migrates) else None

    def _migration_table(self, migration: migrations.Migration, others: list[str]) -> Table:
        name = "migrate-for-tests" if "migrate" in others else "migrate"
        table = Table(("lanes", self._suite.name, "services", name), f"since there is {migration.source}")
        self._source.apply(table)
        if self.image.stage and self.image.stage.entrypoint:
            table.set(
                "entrypoint", migration.command, "in place of the image's, which starts the application"
            )
        else:
            table.set("command", migration.command, "what it runs")
        # A service has no folder for reports or for a cache.
        env = {
            key: value for key, value in self._env.items() if "${LANE_" not in value and "JEST_" not in key
        }
        table.set("env", env | migration.env, "the same as the tests'")
        table.set("after", others, "these must be ready first")
        table.set("one-shot", True, "it must exit 0 before the tests start")
        return table

    def _note_gaps(self, lane: Table, services: list[Table]) -> None:
        """Say what the Compose file or the Dockerfile does and the lane does not."""
        stack, app = self._stack, self._app
        used = {
            name
            for table in (lane, *services)
            for name, value in table.values.get("env", {}).items()
            if value
        }
        if replaced := [name for name in stack.env_files.replaced if name in used]:
            lane.todo(
                f'{", ".join(replaced)}: set to "test"; name any that must be real in `secrets` instead',
                "env",
            )
        if left_out := [name for name in stack.env_files.left_out if name not in used]:
            lane.todo(
                f"{', '.join(left_out)}: unset or possibly secret, so left out; add what the tests need",
                "env",
            )
        if rest := [
            name for name, each in stack.services.items() if each is not app and each not in self._services
        ]:
            lane.todo(f"Compose also has {', '.join(rest)}: add as services those that the tests call")
        entrypoint = (app and app.entrypoint) or (self.image.stage and self.image.stage.entrypoint)
        if re.search(r"entrypoint(?!s)|\.sh\b", str(entrypoint)):
            lane.todo(
                "`run` replaces the image's entrypoint script: start with that if the tests need it", "run"
            )
        ports = [each.values["ready"]["port"] for each in services if "port" in each.values.get("ready", {})]
        if not app and len(set(ports)) < len(ports):
            lane.todo(
                "two services have the same port, and here they share one host: give each its own", "network"
            )
