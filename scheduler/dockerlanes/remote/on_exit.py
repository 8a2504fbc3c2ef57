"""Runs a shell script when a block ends, or when this process dies inside it."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

# The first shell exits at once, so that the second is no descendant for a tree kill to find.
_WAIT = """trap "" INT TERM HUP QUIT; exec 3<&0; last=
{{ while IFS= read -r line <&3; do last=$line; done; trap : TERM HUP; {script}
}} &"""


@contextmanager
def guarded(
    script: str,
    arguments: Sequence[str],
    *,
    cwd: Path,
    environ: Mapping[str, str] | None = None,
    holding: IO[str] | None = None,
    output: list[bytes] | None = None,
) -> Iterator[int]:
    """Yield a pipe, whose last line the script gets as `$last`. The block's end waits for the script.

    The script keeps the file `holding` open, and with it its lock, and what it prints is added to `output`.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", _WAIT.format(script=script), "dockerlanes-guard", *arguments],
        cwd=cwd,
        env=environ,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=holding or subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        assert shell.stdin
        try:
            yield shell.stdin.fileno()
        finally:
            printed, _ = shell.communicate()
            if output is not None:
                output.append(printed)
