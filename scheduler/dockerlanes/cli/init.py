"""The `init` command: writes a project's first registry."""

import shlex
from pathlib import Path

from dockerlanes.cli.common.project import say
from dockerlanes.onboarding.init import write_starter


def init() -> None:
    """Write lanes for this folder's tests, from its Compose file and Dockerfile. It overwrites nothing.

    Example: dockerlanes init
    """
    starter = write_starter(Path.cwd())
    say(f"Wrote {' and '.join(starter.files)}:")
    for lane in starter.lanes:
        missing = f" (install {lane.missing_tool} first)" if lane.missing_tool else ""
        say(f"  {lane.name}: {lane.summary}{missing}")
    if starter.todos:
        say("\nCheck these lines:")
    for todo in starter.todos:
        say(f"  {todo}")
    say("\nNext:\n  dockerlanes all")
    if tested := next((lane for lane in starter.lanes if lane.example), None):
        say(f"  dockerlanes run {shlex.quote(str(tested.example))}\n  dockerlanes watch {tested.name}")
