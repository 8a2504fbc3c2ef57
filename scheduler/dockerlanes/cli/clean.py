"""The `clean` command: removes what runs left, and old runs, builds and caches."""

from typing import Annotated

import anyio
import typer

from dockerlanes.cleanup.clean_request import CleanRequest, OldRuns
from dockerlanes.cli.common.flags import Flags, with_flags
from dockerlanes.cli.common.project import find_project, open_project, say, warn
from dockerlanes.cli.common.store import store_of
from dockerlanes.registry.settings import Options
from dockerlanes.util.durations import parse_duration
from dockerlanes.util.errors import DockerlanesError, InputError
from dockerlanes.util.text import plain

_RUNS_KEPT = 10


@with_flags("env_file", "runner", "reuse_dir", "reuse_max_age")
def clean(
    flags: Flags,
    runs: Annotated[
        bool, typer.Option("--runs", help=f"Also stored runs, but the last {_RUNS_KEPT}.")
    ] = False,
    keep_last: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Also stored runs, but the last N.")
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="Also stored runs older than this, such as 14d.")
    ] = None,
    builds: Annotated[bool, typer.Option("--builds", help="Also superseded images and packages.")] = False,
    caches: Annotated[bool, typer.Option("--caches", help="Also the lanes' caches.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Every run, image, package, cache and stored pass, and the timings.")
    ] = False,
    log_dirs: Annotated[
        bool, typer.Option("--log-dirs", help="With a run, remove the folder that its --log-dir named.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be removed.")] = False,
) -> None:
    """Remove what dead runs, --keep and `up` left. What a live run uses always stays.

    Example: dockerlanes clean --runs --builds --dry-run
    """
    from dockerlanes.cleanup.clean import clean_up

    old = None
    if runs or everything or keep_last is not None or older_than is not None:
        usual = 0 if everything or older_than else _RUNS_KEPT
        old = OldRuns(usual if keep_last is None else keep_last, _age(older_than), log_dirs)
    elif log_dirs:
        raise InputError("--log-dirs needs --runs, --keep-last, --older-than or --all")
    location = find_project(flags)
    try:
        options = open_project(flags, location).options
    except InputError:
        warn("the registry or a setting is not valid, so the default settings apply")
        options = Options()
    request = CleanRequest(
        store_of(flags, location), warn, dry_run, old, builds or everything, caches or everything, everything
    )
    request.reuse_dir, request.reuse_max_age = options.reuse_dir, options.reuse_max_age
    anyio.run(clean_up, request, options)
    for what in request.removed:
        print("would remove" if dry_run else "removed", plain(what))
    if request.stuck:
        raise DockerlanesError("\n".join(f"could not remove {each}" for each in dict.fromkeys(request.stuck)))
    if not request.removed:
        say("Nothing to remove.")


def _age(text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise InputError(f"--older-than: {error}") from None
