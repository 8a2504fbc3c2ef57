"""The shell that is process 1 of a lane's container, and the scripts that control it.

Files move only in and out of a container that runs. So this shell waits until they are in, runs the lane's
command, reports its end in the log, and stays until the artifacts are out.
"""

import re
import secrets
import shlex
from collections.abc import Callable, Sequence

from dockerlanes.backends.protocol import Exit
from dockerlanes.inputs.mounts import LANE_FOLDER, WORKSPACE

CONTROL = f"{LANE_FOLDER}/.control"
COMMAND_FILE = f"{CONTROL}/command"
PROBE = f"{CONTROL}/probe"
# The volume that becomes /workspace, before it hides the image's own.
SEEDED = f"{CONTROL}/workspace"
TOOLS = "sh, tar, head, find, ln, mkdir, sleep, cp, cat and uname"


def service_folder(container: str, path: str) -> str:
    """Return where the containers that receive files see a service's path in its /workspace or /lane."""
    return f"{LANE_FOLDER}/.services/{container}{path}"


def shell(script: str, *arguments: str) -> list[str]:
    return ["sh", "-c", script, "dockerlanes", *arguments]


# Its argument is the name of its container. A signal cuts the sleep short.
WAIT = f"""[ $$ = 1 ] || exit 1
exec 2>/dev/null
trap : USR1
trap 'exit 143' TERM
until [ -e {CONTROL}/go-$1 ]; do sleep 1 & wait $! || :; done"""
RELEASE = f"mkdir -p {CONTROL} && : >{CONTROL}/go-$1 && kill -USR1 1"

# The command runs in the foreground, since a shell makes background jobs ignore SIGINT. The report is repeated
# in case the node drops it as it rotates the log.
HOLD = f"""{WAIT}
trap : INT TERM HUP
. {COMMAND_FILE}
(exec "$@" 2>&1)
status=$?
kill -KILL -1
kills=0
for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
  [ -r $file ] && while read -r name count; do [ "$name" = oom_kill ] && kills=$count; done <$file
done
trap 'exit $status' TERM
while :; do echo "$dockerlanes_sentinel $status $kills"; sleep 5 & wait $!; done"""

SIGNAL = 'kill -"$1" -1'
# Process 1 kills every other process once the command has ended, which must not hit a later script.
STOP_AND_WAIT = "kill -KILL -1; sleep 1"
SEED = f"[ ! -d {WORKSPACE} ] || cp -a {WORKSPACE}/. {SEEDED} 2>/dev/null || :"


def command_file(sentinel: str, command: Sequence[str]) -> bytes:
    return f"dockerlanes_sentinel={sentinel}\nset -- {shlex.join(command)}\n".encode()


class Report:
    """Passes the lane's output on, up to process 1's report of its end."""

    def __init__(self, sink: Callable[[bytes], None], on_end: Callable[[Exit], object]) -> None:
        # It is in no argument list and no variable, so the lane does not print it by accident.
        self.sentinel = f"@{secrets.token_hex(12)}"
        self._pattern = re.compile(rb"%b (\d+) (\d+)\r*\n" % self.sentinel.encode())
        self._sink = sink
        self._on_end = on_end
        self._held = b""
        self._over = False

    def feed(self, chunk: bytes) -> None:
        if self._over:
            return
        data = self._held + chunk
        if match := self._pattern.search(data):
            self._over = True
            self._sink(data[: match.start()])
            self._on_end(Exit(int(match[1]), int(match[2]) > 0))
            return
        start, sentinel = data.rfind(b"@"), self.sentinel.encode()
        cut = start if start >= 0 and sentinel.startswith(data[start : start + len(sentinel)]) else len(data)
        self._held = data[cut:]
        self._sink(data[:cut])
