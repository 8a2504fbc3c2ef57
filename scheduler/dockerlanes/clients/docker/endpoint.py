"""Finds the engine that the `docker` command would use.

The SDK's own reading differs from the command's: it takes an unknown context for the local engine, finds no
context without a config.json, and drops TLS where there is no client certificate.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from dockerlanes.util.errors import EngineError, InputError

if TYPE_CHECKING:
    import ssl

USUAL_SOCKET = "/var/run/docker.sock"
ADDRESS_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")
_SSH = "ssh://"


@dataclass(frozen=True)
class Endpoint:
    # Empty for the local engine.
    host: str
    # The folder of ca.pem, cert.pem and key.pem, where TLS is on.
    certificates: Path | None = None
    verify: bool = True
    context: str | None = None

    @property
    def address(self) -> str:
        if not self.host:
            return "tcp://localhost:2376" if self.certificates else f"unix://{USUAL_SOCKET}"
        return self.host if "://" in self.host else f"tcp://{self.host}"

    @property
    def socket_path(self) -> str | None:
        return self.address.removeprefix("unix://") if self.address.startswith("unix://") else None

    @property
    def machine(self) -> str | None:
        """The name of the engine's machine, where it is reached over TCP."""
        return urlsplit(self.address).hostname if self.address.startswith("tcp://") else None

    def has_socket_at(self, path: str) -> bool:
        own = self.socket_path
        return bool(own and path.startswith("/") and os.path.realpath(path) == os.path.realpath(own))

    def is_reachable(self) -> bool:
        """Tell whether there is a TCP address or an existing socket to connect to."""
        return os.access(self.socket_path, os.F_OK) if self.socket_path else self.address.startswith("tcp://")

    def tls_context(self) -> "ssl.SSLContext":
        from dockerlanes.clients.tls import tls_context

        assert self.certificates
        authority, certificate, key = (self.certificates / f"{name}.pem" for name in ("ca", "cert", "key"))
        pair = (certificate, key) if certificate.is_file() and key.is_file() else (None, None)
        return tls_context(authority if authority.is_file() else None, *pair, verify=self.verify)


def find_endpoint() -> tuple[str | None, "ssl.SSLContext | None"]:
    """Return the address for the SDK's client, which is None for the local engine, and its TLS context."""
    endpoint = configured(os.environ)
    if endpoint.host.startswith(_SSH):
        return _tunnel(endpoint.host), None
    if not endpoint.certificates or endpoint.host.startswith("unix:"):
        return endpoint.host or None, None
    try:
        return endpoint.address, endpoint.tls_context()
    except OSError as error:
        raise InputError(f"cannot use Docker's certificates in {endpoint.certificates}: {error}") from error


def share_engine(environ: MutableMapping[str, str], warn: Callable[[str], None]) -> None:
    """Point the commands that will get `environ` at the engine that this process uses.

    A run that needs no engine goes on without one, and one that does fails in its preflight.
    """
    try:
        endpoint = configured(os.environ)
        if endpoint.context:
            # A `docker context use` during the run must move neither its lanes nor its watchdog.
            environ["DOCKER_CONTEXT"] = os.environ["DOCKER_CONTEXT"] = endpoint.context
        if endpoint.host.startswith(_SSH):
            # With a login for each `docker` command, sshd would turn many of them away.
            tunnel = _tunnel(endpoint.host)
            for name in ADDRESS_VARIABLES:
                environ.pop(name, None)
            environ["DOCKER_HOST"] = tunnel
            environ.setdefault("TESTCONTAINERS_HOST_OVERRIDE", urlsplit(endpoint.host).hostname or "")
    except (InputError, EngineError) as problem:
        warn(str(problem))


def _tunnel(host: str) -> str:
    from dockerlanes.clients.docker.tunnel import open_tunnel

    return f"unix://{open_tunnel(host)}"


def configured(environ: Mapping[str, str]) -> Endpoint:
    """Return the engine that `docker` would use under these variables."""
    variable = environ.get
    folder = Path(variable("DOCKER_CONFIG") or "~/.docker").expanduser()
    name = None if variable("DOCKER_HOST") else variable("DOCKER_CONTEXT") or _current_context(folder)
    if name and name != "default":
        return _context(folder, name)
    verify = bool(variable("DOCKER_TLS_VERIFY"))
    certificates = Path(variable("DOCKER_CERT_PATH") or folder) if verify or variable("DOCKER_TLS") else None
    return Endpoint(variable("DOCKER_HOST", ""), certificates, verify)


def _current_context(folder: Path) -> str | None:
    try:
        return str(json.loads((folder / "config.json").read_bytes()).get("currentContext") or "")
    except (OSError, ValueError, AttributeError):
        # The `docker` command too goes on without a configuration that it cannot read.
        return None


def _context(folder: Path, name: str) -> Endpoint:
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    try:
        meta = json.loads((folder / "contexts/meta" / key / "meta.json").read_bytes())
        docker = meta["Endpoints"]["docker"]
        host, verify = str(docker["Host"]), not docker.get("SkipTLSVerify")
    except FileNotFoundError:
        raise InputError(f"the Docker context {name} does not exist: see `docker context ls`") from None
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"the Docker context {name} cannot be read: see `docker context inspect`") from None
    certificates = folder / "contexts/tls" / key / "docker"
    return Endpoint(host, certificates if certificates.is_dir() or not verify else None, verify, name)
