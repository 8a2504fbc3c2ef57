"""`init` and `schema`."""

import json
from pathlib import Path

from dockerlanes.cli.project import say
from dockerlanes.onboarding.starter import STARTER, write_starter
from dockerlanes.registry.schema import registry_schema


def init() -> None:
    """Write a small registry for the project in this folder. It overwrites nothing.

    Example: dockerlanes init
    """
    lanes = write_starter(Path.cwd())
    say(f"Wrote {STARTER}:")
    for lane in lanes:
        manual = f" (manual until {lane.lacks} is installed)" if lane.lacks else ""
        say(f"  {lane.name}: {lane.description}{manual}")
    say("Run it with `dockerlanes all`, then add your own lanes to the file.")


def schema() -> None:
    """Print the JSON Schema of a registry file, for editors.

    Example: dockerlanes schema > scenarios/schema.json
    """
    print(json.dumps(registry_schema(), indent=2))
