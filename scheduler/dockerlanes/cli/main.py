"""The entry point, and the one place where errors become exit codes."""

import gc
import importlib
import os
import signal
import sys

import typer

from dockerlanes.util.errors import DockerlanesError

# Each command's module and function. Only the command that runs is imported, since start-up is most of its time.
_COMMANDS = {
    "all": "all.run_all",
    "run": "run.run",
    "watch": "watch.watch",
    "rerun": "rerun.rerun",
    "plan": "plan.plan",
    "list": "list.list_lanes",
    "timings": "timings.timings",
    "cases": "cases.cases",
    "runs": "runs.runs",
    "logs": "logs.logs",
    "report": "report.report",
    "build": "build.build",
    "merge": "merge.merge",
    "which": "which.which",
    "audit": "audit.audit",
    "shell": "shell.shell",
    "up": "up.up",
    "down": "down.down",
    "exec": "exec.exec_in",
    "credentials": "credentials.credentials",
    "doctor": "doctor.doctor",
    "clean": "clean.clean",
    "init": "init.init",
    "import": "import_.import_plan",
    "schema": "schema.schema",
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
            loaded = importlib.import_module(f"dockerlanes.cli.{module}")
            if isinstance(command := getattr(loaded, function), typer.Typer):
                app.add_typer(command, name=name)
            else:
                app.command(name, cls=getattr(loaded, "COMMAND_CLASS", None))(command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"dockerlanes {version('dockerlanes')}")
        raise typer.Exit


def _serve(session: str | None) -> None:
    if session:
        from dockerlanes.cli.serve import serve

        serve(*session.split())
        raise typer.Exit


def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
    # What `--on` starts on the other machine.
    serve_remote_run: str | None = typer.Option(None, callback=_serve, is_eager=True, hidden=True),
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
            # Skip the garbage collection at exit, which takes about 30 ms.
            gc.freeze()
    except DockerlanesError as error:
        sys.exit(_print_error(str(error), error.exit_code))
    except BrokenPipeError:
        _flush()
    except OSError as error:
        message = f"{error.strerror or error}: {error.filename or ''}".rstrip(": ")
        sys.exit(_print_error(message, DockerlanesError.exit_code))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _flush() -> None:
    """Flush standard output. A closed pipe, as after `| head`, does not change the exit code."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_error(message: str, exit_code: int) -> int:
    from dockerlanes.secrets.masking.extraction import environment_secrets
    from dockerlanes.secrets.masking.masker import Masker
    from dockerlanes.util.text import plain

    # An error before the run can quote a setting, such as a proxy's or an engine's URL.
    message = Masker(environment_secrets(os.environ)).text(message)
    print("\n".join(f"error: {line}" for line in plain(message).splitlines()), file=sys.stderr)
    return exit_code
