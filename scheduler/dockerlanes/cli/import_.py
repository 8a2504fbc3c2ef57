"""The `import` command: converts a plan of OpenClaw's scheduler to a registry."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dockerlanes.cli.common.project import say
from dockerlanes.onboarding.openclaw_import import import_registry


def import_plan(
    plan: Annotated[Path, typer.Argument(metavar="PLAN.json", help="The output of OpenClaw's --plan-json.")],
) -> None:
    """Print a registry made from a plan of OpenClaw's test:docker:all.

    Example: dockerlanes import plan.json > scenarios/lanes.toml
    """
    text, gaps = import_registry(plan)
    # TOML is UTF-8, whatever the locale.
    sys.stdout.buffer.write(text.encode())
    say("\n".join(["The plan does not include:", *(f"  - {gap}" for gap in gaps)]))
