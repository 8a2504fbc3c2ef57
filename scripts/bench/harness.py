"""What the benchmarks share: projects to run in, whole processes to time, and the rows that they report."""

import os
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

REPOSITORY = Path(__file__).resolve().parents[2]
DOCKERLANES = str(Path(sys.executable).with_name("dockerlanes"))


@dataclass(frozen=True)
class Row:
    work: str
    measured: str
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Timed:
    seconds: float
    megabytes: float


def project(folder: Path, registry: str, files: Mapping[str, str] | None = None) -> Path:
    for path, text in {"scenarios/lanes.toml": registry, **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(textwrap.dedent(text))
    return folder


def timed(command: str | Sequence[object], folder: Path, code: int = 0) -> Timed:
    """A string goes to bash. A run that ends with another code than the expected one measures nothing."""
    words = (
        ["bash", "-eo", "pipefail", "-c", command] if isinstance(command, str) else list(map(str, command))
    )
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != code:
            output.seek(0)
            sys.exit(
                f"{words} ended with {process.returncode}:\n{output.read()[-3000:].decode(errors='replace')}"
            )
    return Timed(seconds, usage.ru_maxrss / 1024)


def lanes(folder: Path, *arguments: object, code: int = 0) -> Timed:
    return timed([DOCKERLANES, *arguments], folder, code)


def race(rounds: int, **runners: Callable[[], Timed]) -> dict[str, float]:
    """The median seconds of each. They take turns, so that a change in the machine's load hits them alike."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            seconds[name].append(run().seconds)
    return {name: median(each) for name, each in seconds.items()}
