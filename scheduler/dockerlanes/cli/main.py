"""The entry point, and the one place where errors become exit codes."""

import gc
import importlib
import os
import signal
import sys

import typer

from dockerlanes.errors import DockerlanesError

# Each command's module and function. Only the command that runs is imported, since start-up is most of its time.
_COMMANDS = {
    "all": "running.run_all",
    "run": "running.run",
    "rerun": "running.rerun",
    "plan": "planning.plan",
    "list": "listing.list_lanes",
    "timings": "timings.timings",
    "runs": "stored.runs",
    "logs": "stored.logs",
    "report": "stored.report",
    "build": "building.build",
    "merge": "merging.merge",
    "which": "ownership.which",
    "audit": "ownership.audit",
    "shell": "shell.shell",
    "doctor": "doctor.doctor",
    "clean": "clean.clean",
    "init": "starting.init",
    "import": "importing.import_plan",
    "schema": "starting.schema",
}


def make_app(only: str | None = None) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name, place in _COMMANDS.items():
        if only not in _COMMANDS or name == only:
            module, _, function = place.partition(".")
            app.command(name)(getattr(importlib.import_module(f"dockerlanes.cli.{module}"), function))
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"dockerlanes {version('dockerlanes')}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Run Docker end-to-end test suites in weighted lanes.

    Example: dockerlanes all --live-mode skip
    """


def main() -> None:
    # Imports and the registry make many objects and no garbage.
    gc.set_threshold(50_000)
    try:
        try:
            make_app(next(iter(sys.argv[1:]), None))(prog_name="dockerlanes")
        finally:
            _flush()
    except DockerlanesError as error:
        sys.exit(_complain(str(error), error.exit_code))
    except BrokenPipeError:
        _flush()
    except OSError as error:
        sys.exit(
            _complain(
                f"{error.strerror or error}: {error.filename or ''}".rstrip(": "), DockerlanesError.exit_code
            )
        )
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _flush() -> None:
    """A reader that has gone, as with `| head`, changes no exit code."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _complain(message: str, exit_code: int) -> int:
    from dockerlanes.text import plain

    print("\n".join(f"error: {line}" for line in plain(message).splitlines()), file=sys.stderr)
    return exit_code
