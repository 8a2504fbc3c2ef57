"""Finds the engine that the `docker` command would use.

The SDK's own reading differs from the command's: it takes an unknown context for the local engine, finds no
context without a config.json, and drops TLS where there is no client certificate.
"""

import hashlib
import json
import os
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dockerlanes.errors import EngineError, InputError

_SSH = "ssh://"
_ADDRESS_VARIABLES = ("DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY")


@dataclass(frozen=True)
class _Endpoint:
    # Empty for the local engine.
    host: str
    # The folder of ca.pem, cert.pem and key.pem, where TLS is on.
    certificates: Path | None = None
    verify: bool = True
    context: str | None = None


def find_endpoint() -> dict[str, Any]:
    """`base_url` and `tls` for the SDK's client."""
    endpoint = _configured()
    if endpoint.host.startswith(_SSH):
        return {"base_url": _tunnel(endpoint.host)}
    if endpoint.certificates and not endpoint.host.startswith("unix:"):
        return {
            "base_url": endpoint.host or "tcp://localhost:2376",
            "tls": _tls(endpoint.certificates, endpoint.verify),
        }
    return {"base_url": endpoint.host} if endpoint.host else {}


def share_engine(environ: MutableMapping[str, str], warn: Callable[[str], None]) -> None:
    """Points the commands that will get `environ` at the engine that this process uses.

    A run that needs no engine goes on without one, and one that does fails in its preflight.
    """
    try:
        endpoint = _configured()
        if endpoint.context:
            # A `docker context use` during the run must move neither its lanes nor its watchdog.
            environ["DOCKER_CONTEXT"] = os.environ["DOCKER_CONTEXT"] = endpoint.context
        if endpoint.host.startswith(_SSH):
            # With a login for each `docker` command, sshd would turn many of them away.
            environ["DOCKER_HOST"] = _tunnel(endpoint.host)
            for name in _ADDRESS_VARIABLES:
                environ.pop(name, None)
    except (InputError, EngineError) as problem:
        warn(str(problem))


def _tunnel(host: str) -> str:
    from dockerlanes.engine.tunnel import open_tunnel

    return f"unix://{open_tunnel(host)}"


def _configured() -> _Endpoint:
    variable = os.environ.get
    folder = Path(variable("DOCKER_CONFIG") or "~/.docker").expanduser()
    name = None if variable("DOCKER_HOST") else variable("DOCKER_CONTEXT") or _current_context(folder)
    if name and name != "default":
        return _context(folder, name)
    verify = bool(variable("DOCKER_TLS_VERIFY"))
    certificates = Path(variable("DOCKER_CERT_PATH") or folder) if verify or variable("DOCKER_TLS") else None
    return _Endpoint(variable("DOCKER_HOST", ""), certificates, verify)


def _current_context(folder: Path) -> str | None:
    try:
        return str(json.loads((folder / "config.json").read_bytes()).get("currentContext") or "")
    except (OSError, ValueError, AttributeError):
        # The `docker` command too goes on without a configuration that it cannot read.
        return None


def _context(folder: Path, name: str) -> _Endpoint:
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    try:
        docker = json.loads((folder / "contexts/meta" / key / "meta.json").read_bytes())["Endpoints"][
            "docker"
        ]
        host, verify = str(docker["Host"]), not docker.get("SkipTLSVerify")
    except FileNotFoundError:
        raise InputError(f"the Docker context {name} does not exist: see `docker context ls`") from None
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"the Docker context {name} cannot be read: see `docker context inspect`") from None
    certificates = folder / "contexts/tls" / key / "docker"
    return _Endpoint(host, certificates if certificates.is_dir() or not verify else None, verify, name)


def _tls(folder: Path, verify: bool) -> object:
    import urllib3
    from docker.tls import TLSConfig

    authority, certificate, key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
    if not verify:
        # The user chose so, and would be told at every request.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return TLSConfig(
        client_cert=(str(certificate), str(key)) if certificate.is_file() and key.is_file() else None,
        ca_cert=str(authority) if authority.is_file() else None,
        verify=verify,
    )
