"""The `docker compose` command on a lane's files, and the override file that adds our own keys to them."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import anyio

from dockerlanes.backends.activity import HostCommands
from dockerlanes.backends.spec import mounted_secrets
from dockerlanes.clients.docker.client import Json
from dockerlanes.registry.lanes import Lane
from dockerlanes.secrets.env_file import dotenv_pairs
from dockerlanes.secrets.masking.extraction import configured_secrets
from dockerlanes.util.errors import SetupError

_LEAST_TIMEOUT_SECONDS = 60.0
_MAY_HAVE_PROFILES = re.compile(rb"\b(?:profiles|include|extends)\b")


class Replacement(dict[str, object]):
    """In an override, a table that replaces the file's own and is not merged with it."""


class ReplacementList(list[object]):
    """The same for a list."""


def _as_yaml(value: object) -> str:
    """Write JSON, which is YAML too, with a tag on each Replacement."""
    if not isinstance(value, dict):
        return "!override " * isinstance(value, ReplacementList) + json.dumps(value, ensure_ascii=False)
    pairs = ", ".join(f"{_as_yaml(key)}: {_as_yaml(each)}" for key, each in value.items())
    return f"{'!override ' if isinstance(value, Replacement) else ''}{{{pairs}}}"


def literal(text: str) -> str:
    """Escape each $, which Compose would take for a variable."""
    return text.replace("$", "$$")


def moved_ports(service: Json, publish_on: str) -> Json:
    """Return the override that moves a service's ports off the loopback of an engine on another machine."""
    ports, loopback = service.get("ports") or [], ("127.0.0.1", "::1")
    moved = [each | {"host_ip": publish_on} if each.get("host_ip") in loopback else each for each in ports]
    if publish_on in loopback or moved == ports:
        return {}
    return {"ports": ReplacementList(each for index, each in enumerate(moved) if each not in moved[:index])}


_secrets_among = partial(configured_secrets, words=True)


def _service_secrets(model: Json) -> Iterator[str]:
    """List the secrets in the services' variables, which include those of `env_file`, and build arguments."""
    for service in (model.get("services") or {}).values():
        for table in (service.get("environment") or {}, service.get("build", {}).get("args") or {}):
            yield from _secrets_among(
                (name, text and text.replace("$$", "$")) for name, text in table.items()
            )


def _declared_secrets(model: Json, variables: Mapping[str, str]) -> Iterator[str]:
    """List what the top-level `secrets` hold, in files or in variables."""
    for secret in (model.get("secrets") or {}).values():
        yield from _secrets_among([("SECRET", variables.get(secret.get("environment", "")))])
        yield from mounted_secrets(Path(secret.get("file", "").replace("$$", "$")))


class Compose:
    def __init__(self, host: HostCommands, lane: Lane, variables: Mapping[str, str]) -> None:
        self._activity = activity = host.activity
        self._host = host
        self._variables = dict(variables)
        self._lane = lane
        # After `model`: the same with the services that a lane may start by itself.
        self.with_all_profiles: Json = {}
        run = activity.run
        # For a command, and for the wait until the services are healthy.
        self.timeout = max(lane.timeout or run.options.lane_timeout, _LEAST_TIMEOUT_SECONDS)
        self._workdir = run.registry.root / (lane.workdir or ".")
        self._files = [str(run.registry.root / path) for path in lane.compose]
        # What Compose prints can hold secrets, so it stays out of the checkout.
        self._scratch = f"{run.run_lock.private_folder()}/compose-{activity.serial}"

    @property
    def settings(self) -> dict[str, str]:
        """The variables by which any `docker compose` finds the files."""
        separator = "\n" if any(os.pathsep in path for path in self._files) else os.pathsep
        return {"COMPOSE_FILE": separator.join(self._files), "COMPOSE_PATH_SEPARATOR": separator}

    def override(self, keys: Json, only_for: str | None = None) -> None:
        """Write the override file, replacing any earlier one. `bin/docker` reads from its name whose it is."""
        path = f"{self._scratch}.only-for-{only_for}.yaml" if only_for else f"{self._scratch}.yaml"
        Path(path).write_text(_as_yaml(keys), "utf-8", "replace")
        self._files[len(self._lane.compose) :] = [path]

    async def require_plugin(self) -> None:
        try:
            await self.capture("version")
        except SetupError as error:
            raise SetupError(
                "`compose` needs the Docker Compose plugin, and `docker compose version` fails: "
                "install the package docker-compose-plugin"
            ) from error

    async def model(self) -> Json:
        """Return the files as Compose resolves them, with each $ doubled. Mask the secrets that Compose reads."""
        masker = self._activity.run.masker
        # First, since an error of Compose's may quote them.
        await anyio.to_thread.run_sync(lambda: masker.add_all(self._dotenv_secrets()))
        model = dict(json.loads(await self.capture("config", "--format", "json")))
        whole = self.with_all_profiles = await self._all_profiles() or model
        secrets = chain(_service_secrets(whole), _declared_secrets(whole, {**os.environ, **self._variables}))
        await anyio.to_thread.run_sync(masker.add_all, secrets)
        return model

    async def _all_profiles(self) -> Json | None:
        """Resolve the files with every profile on, if they may have any and Compose can."""
        with suppress(OSError, SetupError):
            if any(_MAY_HAVE_PROFILES.search(Path(each).read_bytes()) for each in self._files):
                return dict(json.loads(await self.capture("--profile", "*", "config", "--format", "json")))
        return None

    def _dotenv_secrets(self) -> Iterator[str]:
        named = self._variables.get("COMPOSE_ENV_FILES", "").split(",")
        for name in (".env", str(Path(self._files[0]).with_name(".env")), *named):
            yield from _secrets_among(dotenv_pairs(self._workdir / name))

    async def capture(self, *arguments: str) -> str:
        """Run a Compose command and return its output. Its progress reaches the log only if it fails."""
        out, err = Path(f"{self._scratch}.out"), Path(f"{self._scratch}.err")
        err.write_bytes(b"")
        try:
            await self._run(
                arguments, f">{shlex.quote(str(out))} 2>{shlex.quote(str(err))}", {}, self.timeout
            )
        except SetupError as error:
            errors = err.read_bytes()
            self._activity.output.write(errors)
            masked = self._activity.run.masker.text(errors.decode(errors="replace"))
            last_line = (masked.strip().splitlines() or [""])[-1].strip()
            raise SetupError(f"{error}: {last_line}" if last_line else str(error)) from None
        return out.read_text("utf-8", "replace")

    async def build(self, project: str, settings: Mapping[str, str]) -> None:
        """Build under a fixed project name, since Compose labels each image with it."""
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
