"""The fingerprint of a lane's or a build's inputs."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from dockerlanes.inputs.declared import Inputs
from dockerlanes.util import hashing

# What differs between two terminals, or says only how Docker is reached. Each name is spelled out or has its
# program's prefix, since a rule such as *_SESSION* would also match an application's settings.
_SESSION_VARIABLE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|TERM|COLORTERM|COLORFGBG|LS_COLORS|PS[0-4]|PROMPT_COMMAND|TTY|GPG_TTY|TMPDIR"
    r"|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|WINDOW|WINDOWID|WINDOWPATH|STY|TERMCAP|TERMINFO|SESSION_MANAGER"
    r"|SECURITYSESSIONID|LaunchInstanceID|INVOCATION_ID|JOURNAL_STREAM|MANAGERPID|SYSTEMD_EXEC_PID|WSL_INTEROP"
    r"|DESKTOP_STARTUP_ID|XDG_(SESSION_\w+|SEAT|VTNR|ACTIVATION_TOKEN)|GIT_ASKPASS|NVIM|INSIDE_EMACS|MOTD_SHOWN"
    r"|DOCKER_HOST|DOCKER_CONTEXT|(LC_)?TERMINAL\w*|TMUX\w*|ZELLIJ\w*|SHELL_SESSION_\w+|FNM_MULTISHELL_PATH"
    r"|(TERM|ITERM|SSH|DBUS|VSCODE|KITTY|WEZTERM|ALACRITTY|GHOSTTY|KONSOLE|GNOME|TILIX|TERMINATOR|VTE|WT|WARP|XPC"
    r"|GIO_LAUNCHED|ATUIN|STARSHIP|MCFLY|POSH|P9K|_P9K|DIRENV|__MISE|__INTELLIJ)_\w+|__CF\w+"
)
# fnm puts a folder of its own for each shell on PATH. It leads to the version of Node in use.
_SHELL_FOLDER = re.compile(r"[^:]*fnm_multishells[^:]*")
# What differs between two jobs of a CI service.
_JOB_VARIABLE = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|CI|GITLAB|BUILDKITE|CIRCLE|DOCKERLANES|STATS|DOCKER_(PORT|ENV))_\w+"
    r"|HOSTNAME|ImageVersion|MEMORY_PRESSURE_\w+|DOCKER_(NAME|PORT)"
)
_SHORT = 16
_LARGEST_SOURCE_BYTES = 1 << 20
# About 20 ms.
_SCRYPT_COST = 2**13
# The parts that hash a lane's `files`, and what it and its services copy.
TEST_FILES = "its test files"
COPIED_FILES = "the files that it copies"


@dataclass(frozen=True)
class Fingerprint:
    """Inputs as they were measured."""

    # A hash of each input, by the words that name it in a message. These are safe to store.
    parts: Mapping[str, str]
    unknown: tuple[str, ...]
    # Variables whose values may be secret.
    private: tuple[tuple[str, str], ...] = field(repr=False)

    @property
    def digest(self) -> str:
        """Hash all of it. The hash is empty where an input is unknown, and then matches nothing."""
        if self.unknown:
            return ""
        return hashing.combine([hashing.digest(dict(self.parts)), _slow_hash(self.private)])


def fingerprint(
    inputs: Inputs,
    contents: Mapping[str, str],
    environ: Mapping[str, str],
    is_secret: Callable[[str], bool],
) -> Fingerprint:
    """Combine inputs with `contents`: the hashes of their files, and the ids of the builds that they need.

    `environ` is what the lane or build can see. `is_secret` tells whether a value holds a secret.
    """
    definitions = {
        label: table.model_dump_json(exclude_defaults=True) for label, table in inputs.definitions.items()
    }
    named = {name: environ[name] for name in inputs.variables if name in environ}
    public = {f"the variable {name}": value for name, value in named.items() if not is_secret(value)}
    parts = {label: hashing.combine([text])[:_SHORT] for label, text in (definitions | public).items()}
    private = named | (_lasting_variables(environ, " ".join(definitions.values())) if inputs.on_host else {})
    return Fingerprint(parts | dict(contents), inputs.unknown, tuple(sorted(private.items())))


def portable_parts(
    inputs: Inputs,
    contents: Mapping[str, str],
    environ: Mapping[str, str],
    is_secret: Callable[[str], bool],
    root: Path,
) -> dict[str, str]:
    """Return parts that cover all of a fingerprint, and that are the same in another checkout or CI job.

    Each variable is hashed by itself, so that it costs the same however many lanes get it.
    """
    measured = fingerprint(inputs, contents, environ, is_secret)
    parts, rest = dict(measured.parts), []
    commands = (
        " ".join(table.model_dump_json() for table in inputs.definitions.values()) if inputs.on_host else ""
    )
    for name, value in measured.private:
        if name in inputs.variables:
            cost = _SCRYPT_COST if is_secret(value) else _SCRYPT_COST // 16
            parts[f"the variable {name}"] = _slow_hash(((name, value),), cost)[:_SHORT]
        elif not _JOB_VARIABLE.fullmatch(name) or name in commands:
            rest.append((name, value.replace(f"{root}/", "./")))
    return parts | ({"the environment": _slow_hash(tuple(rest))[:_SHORT]} if rest else {})


def job_variables_in(files: Iterable[Path], environ: Iterable[str]) -> list[str]:
    """List the variables of a CI job that are set, and that one of these files names."""
    if not (names := [name for name in environ if _JOB_VARIABLE.fullmatch(name)]):
        return []
    pattern, found = re.compile(rb"(?:%b)\b" % "|".join(map(re.escape, names)).encode()), set()
    for file in files:
        if file.is_file() and file.stat().st_size <= _LARGEST_SOURCE_BYTES:
            text = file.read_bytes()
            found |= {
                each[0] for each in pattern.finditer(text) if text[each.start() - 1 : each.start()] != b"_"
            }
    return sorted(map(os.fsdecode, found))


def counts_only_if_named(name: str) -> bool:
    """Tell whether a variable is one of those that name a terminal or a CI job."""
    return name not in ("PWD", "_") and bool(
        _JOB_VARIABLE.fullmatch(name) or _SESSION_VARIABLE.fullmatch(name)
    )


def _lasting_variables(environ: Mapping[str, str], commands: str) -> dict[str, str]:
    """Leave out the variables that a new terminal changes, unless a command reads them."""
    read = set(re.findall(r"\$\{?(\w+)", commands)) - {"PWD", "_"}
    names = (name for name in environ if name in read or not _SESSION_VARIABLE.fullmatch(name))
    lasting = {name: environ[name] for name in names}
    path = _SHELL_FOLDER.sub(lambda folder: os.path.realpath(folder[0]), environ.get("PATH", ""))
    # A shell inside another adds the same folders again.
    return lasting | {"PATH": ":".join(dict.fromkeys(path.split(":")))}


@lru_cache(maxsize=1024)
def _slow_hash(variables: tuple[tuple[str, str], ...], cost: int = _SCRYPT_COST) -> str:
    """Hash variables with scrypt, so that a secret cannot be guessed from a stored fingerprint."""
    if not variables:
        return ""
    return hashlib.scrypt(
        hashing.digest(dict(variables)).encode(), salt=b"dockerlanes", n=cost, r=8, p=1
    ).hex()
