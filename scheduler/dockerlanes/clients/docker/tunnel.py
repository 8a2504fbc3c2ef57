"""Reaches an engine over ssh through one login, which forwards a local socket to the engine's.

sshd limits logins under way and sessions on a connection, both to 10, but not forwarded connections.
"""

import atexit
import socket
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from dockerlanes.util.errors import EngineError, EngineLostError, InputError

# The pipe that it reads closes however this process ends.
_GUARD = 'read -r _; ssh -S "$1/control" -O exit host; rm -rf "$1"'
_LOGIN = (
    *("ControlMaster=yes", "ControlPersist=no", "ClearAllForwardings=yes", "StreamLocalBindMask=0177"),
    *("ConnectTimeout=30", "ServerAliveInterval=15", "ServerAliveCountMax=4"),
)
_FORWARD_TRIES = 3
_USUAL_SOCKET = "/var/run/docker.sock"
_WHICH_SOCKET = "docker context inspect --format '{{.Endpoints.docker.Host}}' || true"


@cache
def open_tunnel(url: str) -> Path:
    """Log in and return the local socket, which only this user can reach. It lasts as long as this process."""
    destination, path = _parse(url)
    # A socket's path has room for about 100 bytes, which TMPDIR may use up.
    folder = Path(tempfile.mkdtemp(prefix="dockerlanes-ssh-", dir="/tmp"))
    guard = subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "dockerlanes-tunnel", str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    atexit.register(guard.communicate)

    def ssh(*options: str, command: tuple[str, ...] = ()) -> str:
        # Files, since the login goes to the background and would hold pipes open.
        with (
            tempfile.TemporaryFile("w+", errors="replace") as out,
            tempfile.TemporaryFile("w+", errors="replace") as err,
        ):
            arguments = ["ssh", "-T", "-S", str(folder / "control"), *options, *destination, *command]
            try:
                status = subprocess.call(arguments, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
            except FileNotFoundError:
                raise EngineLostError(f"Docker at {url} needs ssh, and there is none on PATH") from None
            out.seek(0)
            err.seek(0)
            if status:
                raise EngineLostError(f"Docker at {url} cannot be reached: {' '.join(err.read().split())}")
            return out.read()

    # -f asks for a passphrase here, and then leaves the terminal, so that Ctrl-C spares it for the cleanup.
    ssh("-f", "-N", *(f"-o{option}" for option in _LOGIN))
    if not path:
        # Rootless engines have their socket elsewhere, and a login script may print lines of its own.
        lines = ssh("-oControlMaster=no", "-oClearAllForwardings=yes", command=(_WHICH_SOCKET,)).splitlines()
        path = next(
            (line.removeprefix("unix://") for line in lines if line.startswith("unix://")), _USUAL_SOCKET
        )
    # Without the user's configuration, whose own forwardings would be set up as well.
    ssh("-F/dev/null", "-Oforward", f"-L{folder}/docker.sock:{path}")
    return folder / "docker.sock"


def forward(url: str, target: str) -> tuple[int, str]:
    """Forward a port of our loopback to HOST:PORT as the engine's machine sees it. Return it, and what to cancel."""
    for _ in range(_FORWARD_TRIES):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # Another program may take the port first.
        if _control(url, "forward", forwarding := f"127.0.0.1:{port}:{target}"):
            return port, forwarding
    raise EngineError(f"ssh could not forward the port {target} of {url}")


def cancel(url: str, forwarding: str) -> None:
    _control(url, "cancel", forwarding)


def _control(url: str, command: str, forwarding: str) -> bool:
    control = str(open_tunnel(url).with_name("control"))
    arguments = ["ssh", "-S", control, "-F/dev/null", f"-O{command}", f"-L{forwarding}", "host"]
    return not subprocess.run(
        arguments, stdin=subprocess.DEVNULL, capture_output=True, check=False
    ).returncode


def _parse(url: str) -> tuple[list[str], str]:
    """Return ssh's arguments for the host, and the remote socket if the address names it."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.password is not None:
            raise ValueError
        port = [f"-p{parts.port}"] if parts.port else []
    except ValueError:
        raise InputError(
            "Docker's ssh address must be ssh://[USER@]HOST[:PORT][/SOCKET], with no password"
        ) from None
    user = ["-l", unquote(parts.username)] if parts.username else []
    # urlsplit lowers the case, and ssh matches the names in its configuration by case.
    start = parts.netloc.lower().rindex(parts.hostname, 0, parts.netloc.rfind(":") if port else None)
    return [*user, *port, "--", parts.netloc[start : start + len(parts.hostname)]], parts.path.rstrip("/")
