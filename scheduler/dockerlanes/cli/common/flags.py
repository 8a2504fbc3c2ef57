"""The flags that several commands share. Those for settings are made from the settings' model."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from dockerlanes.registry.fields import kebab
from dockerlanes.registry.settings import Options

Command = Callable[..., None]


@dataclass(frozen=True)
class Flags:
    """The shared flags of one command line. `settings` has only those that were given, by their keys."""

    settings: dict[str, Any] = field(default_factory=dict)
    registry: Path | None = None
    env_file: list[Path] = field(default_factory=list)
    limit: list[str] = field(default_factory=list)
    matrix: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    image: list[str] = field(default_factory=list)
    package: list[str] = field(default_factory=list)
    import_from: Path | None = None
    changed: str | None = None
    shard: str | None = None
    plan: Path | None = None
    file: list[str] = field(default_factory=list)
    case: str | None = None


def _repeatable(metavar: str, text: str) -> object:
    return Annotated[list[str] | None, typer.Option(metavar=metavar, help=text)]


_SHARED: dict[str, object] = {
    "registry": Annotated[Path | None, typer.Option(metavar="PATH", help="The registry's folder or file.")],
    "env_file": Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Load variables that are not already set."),
    ],
    "limit": _repeatable("POOL=N", "Change a pool's limit."),
    "matrix": _repeatable("KEY=A,B", "Replace a matrix key's values."),
    "exclude": _repeatable("NAME", "Leave out a lane, a group or a glob."),
    "image": _repeatable("NAME=REF", "Use this image instead of building one."),
    "package": _repeatable("NAME=PATH", "Use this file or folder instead of building the package."),
    "import_from": Annotated[
        Path | None, typer.Option("--import", metavar="DIR", help="Use what `build --export` saved.")
    ],
    "changed": Annotated[
        str | None, typer.Option(metavar="REF", help="Only lanes that changed since the merge base with REF.")
    ],
    "shard": Annotated[
        str | None, typer.Option(metavar="I/N", help="Run only shard I of N, counted from 1.")
    ],
    "plan": Annotated[Path | None, typer.Option(metavar="FILE", help="The output of `plan --json`.")],
    "file": _repeatable("FILE", "Run only this one of the lane's `files`."),
    "case": Annotated[str | None, typer.Option(metavar="NAME", help="Run only this test case of the file.")],
}
_NARROWING = ("changed", "shard", "plan", "file", "case")
_SHORT = {"parallelism": "-j", "verbose": "-v"}
_METAVARS = {
    "store": "DIR",
    "reuse_dir": "DIR",
    "timings_file": "FILE",
    "log_dir": "DIR",
    "run_id": "ID",
    "on": "MACHINE",
    "max_log_size": "SIZE",
}
_SETTINGS = [name for name in Options.model_fields if name not in ("kubernetes", "env_prefix")]
# The flags that affect a plan or a run.
RUN_FLAGS = (*_SETTINGS, *(name for name in _SHARED if name not in _NARROWING))


def _setting(name: str) -> object:
    declared, flag = Options.model_fields[name], f"--{kebab(name)}"
    short = [_SHORT[name]] if name in _SHORT else []
    if declared.annotation is bool:
        spelling = f"{flag}/--no-{kebab(name)}" if declared.default or name == "reuse" else flag
        return Annotated[
            bool | None, typer.Option(spelling, *short, help=declared.description, show_default=False)
        ]
    if get_origin(declared.annotation) is Literal:
        metavar = "|".join(get_args(declared.annotation))
    else:
        metavar = _METAVARS.get(name, "TIME" if "float" in str(declared.annotation) else "N")
    return Annotated[str | None, typer.Option(flag, *short, metavar=metavar, help=declared.description)]


def with_flags(*names: str) -> Callable[[Command], Command]:
    """Give a command these flags, `--registry` and `--store`, and pass them to its first parameter as `Flags`."""
    names = tuple(dict.fromkeys([*names, "registry", "store"]))

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> None:
            typed = {name: value for name in names if (value := given.pop(name)) is not None}
            settings = {kebab(name): value for name, value in typed.items() if name not in _SHARED}
            command(Flags(settings, **{name: typed[name] for name in typed.keys() & _SHARED.keys()}), **given)

        own = list(inspect.signature(command).parameters.values())[1:]
        shared = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=_SHARED.get(name) or _setting(name),
            )
            for name in names
        ]
        wrapper.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
        return wrapper

    return decorate
