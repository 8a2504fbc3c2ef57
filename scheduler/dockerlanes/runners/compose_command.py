"""The `docker compose` command on a lane's files, and the override file that adds our own keys to them."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from dockerlanes.engine.client import Json
from dockerlanes.errors import SetupError
from dockerlanes.registry.lanes import Lane
from dockerlanes.runners.activity import Activity
from dockerlanes.runners.processes import Host

_LEAST_TIMEOUT_SECONDS = 60.0


class Replacement(dict[str, object]):
    """In an override, a table that replaces the file's own and is not merged with it."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(Replacement, lambda dumper, table: dumper.represent_mapping("!override", dict(table)))


def literal(text: str) -> str:
    """Compose would take a $ for a variable."""
    return text.replace("$", "$$")


class Compose:
    def __init__(self, activity: Activity, host: Host, lane: Lane, variables: Mapping[str, str]) -> None:
        self._activity = activity
        self._host = host
        self._variables = dict(variables)
        self._lane = lane
        run = activity.run
        # For a command, and for the wait until the services are healthy.
        self.timeout = max(lane.timeout or run.options.lane_timeout, _LEAST_TIMEOUT_SECONDS)
        self._workdir = run.registry.root / (lane.workdir or ".")
        self._files = [str(run.registry.root / path) for path in lane.compose]
        # What Compose prints can hold secrets, so it stays out of the checkout.
        self._scratch = f"{run.claim.private_folder()}/compose-{activity.serial}"

    @property
    def settings(self) -> dict[str, str]:
        """The variables by which any `docker compose` finds the files."""
        separator = "\n" if any(os.pathsep in path for path in self._files) else os.pathsep
        return {"COMPOSE_FILE": separator.join(self._files), "COMPOSE_PATH_SEPARATOR": separator}

    def override(self, keys: Json) -> None:
        """Replaces any earlier override."""
        path = f"{self._scratch}.yaml"
        Path(path).write_text(yaml.dump(keys, Dumper=_Dumper, default_style='"'))
        self._files[len(self._lane.compose) :] = [path]

    def variant(self, activity: Activity, host: Host) -> "Compose":
        """The same files and variables for another job, without the override."""
        return Compose(activity, host, self._lane, self._variables)

    async def require_plugin(self) -> None:
        try:
            await self.capture("version")
        except SetupError as error:
            raise SetupError(
                "`compose` needs the Docker Compose plugin, and `docker compose version` fails: "
                "install the package docker-compose-plugin"
            ) from error

    async def model(self) -> Json:
        """The files as Compose resolves them. A $ in it is doubled."""
        return dict(json.loads(await self.capture("config", "--format", "json")))

    async def capture(self, *arguments: str) -> str:
        """Returns what it printed. Its progress reaches the log only if it fails."""
        out, err = Path(f"{self._scratch}.out"), Path(f"{self._scratch}.err")
        err.write_bytes(b"")
        try:
            await self._run(
                arguments, f">{shlex.quote(str(out))} 2>{shlex.quote(str(err))}", {}, self.timeout
            )
        except SetupError as error:
            said = err.read_bytes()
            self._activity.output.write(said)
            last_line = (said.decode(errors="replace").strip().splitlines() or [""])[-1].strip()
            raise SetupError(f"{error}: {last_line}" if last_line else str(error)) from None
        return out.read_text("utf-8", "replace")

    async def build(self, project: str, settings: Mapping[str, str]) -> None:
        """Compose labels an image with its project, so the attempt's own name would change every image."""
        limit = self._activity.run.options.lane_timeout
        await self._run(["build"], "", settings, limit, project)

    async def _run(
        self,
        arguments: Sequence[str],
        redirections: str,
        settings: Mapping[str, str],
        timeout: float,
        project: str | None = None,
    ) -> None:
        command = shlex.join(
            ["docker", "compose", *(["--project-name", project] if project else []), *arguments]
        )
        verdict = await self._host.run(
            f"cd {shlex.quote(str(self._workdir))}; exec {command} {redirections}",
            {**self._variables, **self.settings, **settings},
            timeout,
        )
        if not verdict.passed:
            raise SetupError(f"docker compose {arguments[0]} failed: {verdict.reason}")
