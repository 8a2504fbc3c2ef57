"""Turns `on` into an address: as it is given, or by starting a machine that is stopped again whatever happens."""

import os
import re
import secrets
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dockerlanes.registry.models import Machine, Registry
from dockerlanes.registry.problems import unknown
from dockerlanes.remote.on_exit import guarded
from dockerlanes.secrets.access import Access
from dockerlanes.util.durations import format_duration
from dockerlanes.util.errors import DockerlanesError, InputError

_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ip>[\da-fA-F:.]+)\])(?::(?P<port>\d{1,5}))?/?"
)
_LINES_SHOWN = 20
# `start` names its process group to the guard before it does anything.
_START = 'echo $$ >&0; exec "$@" </dev/null'
# A `start` that is still going ends first, or it could make the machine after `stop` has looked for it.
_STOP = """
if [ -n "$last" ] && kill -TERM "-$last"; then
    for _ in 1 2 3 4 5; do kill -0 "-$last" && sleep 1; done; kill -KILL "-$last"
fi
"$@" >"$MACHINE_DIR/.stop" 2>&1 3<&-; status=$?
said=$(cat "$MACHINE_DIR/.stop"); rm -rf "$MACHINE_DIR"; printf '%s\n%s' "$status" "$said"
"""


@dataclass(frozen=True)
class Address:
    host: str
    options: tuple[str, ...]


def parse_address(text: str, config: Path | None = None) -> Address | None:
    if not (found := _ADDRESS.fullmatch(text)):
        return None
    given = {"-F": config, "-l": found["user"], "-p": found["port"]}
    options = [word for flag, value in given.items() if value for word in (flag, str(value))]
    return Address(found["host"] or found["ip"], tuple(options))


def resolve(on: str, registry: Registry) -> Address | Machine:
    if "://" not in on:
        if on not in registry.machines:
            raise InputError(
                f"--on: {unknown('machine', on, registry.machines)}; a host is written ssh://HOST"
            )
        return registry.machines[on]
    if not (address := parse_address(on)):
        raise InputError("--on: an address is written ssh://[USER@]HOST[:PORT], with no password and no path")
    return address


@contextmanager
def started(
    name: str, machine: Machine, root: Path, access: Access, say: Callable[[str], None]
) -> Iterator[Address]:
    folder, instance = (
        Path(tempfile.mkdtemp(prefix="dockerlanes-machine-")),
        f"dockerlanes-{secrets.token_hex(4)}",
    )
    environ = access.inherited() | {"MACHINE_NAME": instance, "MACHINE_DIR": str(folder)}
    stopped: list[bytes] = []
    earlier = ""

    def failure(problem: str, output: bytes) -> DockerlanesError:
        lines = access.masker.text(output.decode(errors="replace")).strip().splitlines()[-_LINES_SHOWN:]
        return DockerlanesError("\n".join([f"machines.{name}.{problem}", *lines]))

    try:
        with guarded(_STOP, _words(machine.stop), cwd=root, environ=environ, output=stopped) as guard:
            try:
                say(f"Starting {name} as {instance}")
                problem = _start(machine, root, environ, folder, guard)
                printed = (folder / ".out").read_bytes()
                last = printed.decode(errors="replace").strip().rpartition("\n")[2].strip()
                config = folder / "ssh_config"
                address = parse_address(last, config if config.exists() else None)
                if problem or not address:
                    problem = problem or "must print the address as its last line, such as ssh://USER@HOST"
                    raise failure(f"start {problem}", printed + (folder / ".err").read_bytes())
                yield address
            finally:
                say(f"Stopping {name}")
    except DockerlanesError as error:
        earlier = f"{error}\n"
        raise
    finally:
        status, _, output = b"".join(stopped).partition(b"\n")
        if stopped and status != b"0":
            left = failure(f"stop failed, so {instance} may still exist", output)
            raise DockerlanesError(f"{earlier}{left}")


def _words(command: str | tuple[str, ...]) -> list[str]:
    return ["bash", "-eo", "pipefail", "-c", command] if isinstance(command, str) else list(command)


def _start(machine: Machine, root: Path, environ: dict[str, str], folder: Path, guard: int) -> str | None:
    """Run `start`, and say what went wrong. Its output goes to files, which a VM in the background may keep open."""
    with (folder / ".out").open("wb") as out, (folder / ".err").open("wb") as err:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _START, "start", *_words(machine.start)],
            cwd=root,
            env=environ,
            stdin=guard,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
    # The guard waits for the group to end, and a zombie would still belong to it.
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    waiter.join(machine.start_timeout)
    if waiter.is_alive():
        return f"did not end within {format_duration(machine.start_timeout)}"
    os.write(guard, b"\n")
    return f"exited with {process.returncode}" if process.returncode else None
