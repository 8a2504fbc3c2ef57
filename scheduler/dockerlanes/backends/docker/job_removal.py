"""Removes all that one build or attempt has in Docker as it ends, or keeps it for `--keep`."""

from collections.abc import Sequence
from contextlib import suppress

from dockerlanes.backends.docker import ownership
from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.docker.script_logs import ContainerLogs
from dockerlanes.backends.docker.unlabelled_resources import Notes
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.protocol import Teardown
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.docker.containers import Container
from dockerlanes.store.run_lock import JOB_LABEL, OWNER_LABEL
from dockerlanes.util.errors import DockerlanesError, EngineError


async def tear_down(
    backend: DockerBackend, run: RunEnvironment, key: str, serial: int, teardown: Teardown
) -> str | None:
    """Return the commands that lead into the containers that are kept, if any are."""
    engine, notes, commands = backend.engine, Notes(run.run_lock, serial), None
    # What cannot be removed now is tried again, and reported, when the run ends.
    with suppress(EngineError):
        found = await ownership.of_job(engine, key, notes)
        logs = ContainerLogs(run.run_lock, serial, run.open_log)
        for each in found:
            if teardown.logs != "none" and each.kind == "container" and ownership.is_of_script(each.labels):
                # The engine may be removing it.
                with suppress(DockerlanesError, OSError):
                    details = await Container(engine, each.id).inspect()
                    await logs.save(engine, details, whole=teardown.logs == "all")
        # Only what has our labels can be kept: `clean` would not find the rest.
        resources = sweep.without_kept([each for each in found if OWNER_LABEL in each.labels])
        if teardown.keep and (containers := [each for each in resources if each.kind == "container"]):
            commands, resources = await _keep(engine, containers), []
        resources += [each for each in found if OWNER_LABEL not in each.labels]
        resources += await ownership.of_inner_runs(engine, notes.read("owners"))
        if await backend.networks.remove(await ownership.without_taken_over(engine, resources)):
            # Once they are gone, their names are anyone's again.
            notes.forget("projects")
        await ownership.remove_unused_volumes(engine, notes.read("volumes"))
        if notes.has("images"):
            await ownership.untag_project_images(engine, f"{key}-", f"{key}_")
    return commands


async def _keep(engine: Engine, containers: Sequence[sweep.Resource]) -> str:
    lines = []
    # The lane's own container has the shortest name, and so comes first.
    for container in sorted(containers, key=lambda each: each.name):
        name = await sweep.keep(engine, container)
        running = (await Container(engine, name).state())["Running"]
        lines.append(
            f"docker exec -it {name} sh" if running else f"docker cp {name}:/PATH .  # it has stopped"
        )
    return "\n".join(lines)


async def remove_kept(backend: DockerBackend, key: str) -> None:
    """Remove what was kept of an attempt, whose names and ports the next one needs."""
    with suppress(EngineError):
        await backend.networks.remove(await sweep.labelled(backend.engine, f"{JOB_LABEL}={key}"))
