"""The other end of `--on`: plans and runs a selection that came through ssh."""

import os
import signal
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from dockerlanes.cli.common.flags import Flags
from dockerlanes.cli.common.project import Project, open_project
from dockerlanes.cli.common.running import run_plan
from dockerlanes.cli.common.selection import plan_for
from dockerlanes.registry.files import Location
from dockerlanes.registry.overrides import Overrides
from dockerlanes.remote.protocol import GIVEN, RUN, Request, own_version
from dockerlanes.remote.relay import Relay, RelayDisplay
from dockerlanes.remote.workspace import Workspace, open_workspace
from dockerlanes.secrets.access import Access
from dockerlanes.store.layout import TIMINGS, remove_tree
from dockerlanes.util.errors import DockerlanesError, InputError


def serve(checkout: str, timeout: str) -> None:
    """Carry out one run for the machine at the other end of standard input and output."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    relay = Relay(float(timeout))
    try:
        with suppress(EOFError), open_workspace(checkout) as workspace:
            _serve_in(workspace, relay)
    except (DockerlanesError, OSError) as error:
        relay.send("error", {"message": str(error), "code": getattr(error, "exit_code", 3)})
    finally:
        relay.close()


def _serve_in(workspace: Workspace, relay: Relay) -> None:
    folder = workspace.folder
    relay.send("hello", {"version": own_version(), "workspace": str(folder), "commit": workspace.commit})
    files = relay.receive()
    workspace.prepare(set(files["wanted"]), files["ignored"])
    relay.send("ready")
    try:
        request = TypeAdapter(Request).validate_python(relay.receive())
        project = _open_there(request, workspace)
        selection = replace(request.selection, lanes=[project.registry.lanes[name] for name in request.lanes])
        plan = plan_for(project, selection, may_reuse=True)
        code = run_plan(project, plan, partial(RelayDisplay, relay)).exit_code
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    relay.running = False
    relay.send("exit", code)
    # The results stay until they have been fetched.
    relay.receive()
    remove_tree(folder / RUN)
    for link in (folder / "store").glob("[!.]*"):
        if link.is_symlink():
            link.unlink()


def _open_there(request: Request, workspace: Workspace) -> Project:
    workspace.check_out(request.commit)
    for place, content in request.home_files.items():
        (file := workspace.home / place).parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600)
        file.write_bytes(b64decode(content))
    folder, root = workspace.folder, (workspace.tree / request.root).resolve()
    os.chdir(root)
    os.environ.update(request.variables, PWD=str(root))
    places = {"store": "store", "timings-file": f"store/{TIMINGS}", "reuse-dir": "passes", "log-dir": RUN}
    flags = Flags(
        request.settings | {key: str(folder / place) for key, place in places.items()},
        limit=request.limits,
        image=request.images,
        package=[f"{name}={folder / GIVEN / path}" for name, path in request.packages.items()],
        import_from=Path(folder, GIVEN, request.imported) if request.imported else None,
    )
    location = Location(root, [root / each for each in request.registry_files])
    inherited = Overrides(request.inherited_settings, request.inherited_limits)
    project = open_project(flags, location, inherited, request.matrix)
    if project.registry.digest != request.digest:
        raise InputError("the registry has changed since the lanes were selected; run the command again")
    project.registry = project.registry.with_deals(request.deals)
    project.access = Access(project.registry, os.environ, workspace.home)
    project.access.masker.add_all(request.to_mask)
    project.timings = replace(request.timings, engine=project.timings.engine)
    return project
