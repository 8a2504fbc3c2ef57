"""Takes down a lane that is up, in the order in which an attempt ends: its services, `cleanup`, and then the rest."""

from collections.abc import Callable
from contextlib import suppress

from dockerlanes.backends.docker import ownership
from dockerlanes.cleanup.dead_attempts import dead_attempts
from dockerlanes.cleanup.recovery import recover
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine
from dockerlanes.store.layout import lane_log, locked
from dockerlanes.store.run_lock import JOB_LABEL
from dockerlanes.store.up_lanes import UpLane


async def take_down(up: UpLane, engine: Engine, warn: Callable[[str], None]) -> list[str]:
    """Return what could not be removed. If this is killed, the next run finishes it as it would a dead run."""

    async def connect() -> Engine:
        return engine

    run_lock = up.run_lock
    # Another `down` may have finished first. With the lock held, no other run takes this one for dead.
    with suppress(FileNotFoundError), locked(run_lock.lock):
        run_lock.up_record.unlink()
        found = await sweep.labelled(engine, f"{JOB_LABEL}={up.record.key}")
        await sweep.remove(engine, [each for each in found if not ownership.is_of_script(each.labels)])
        for attempt in dead_attempts(run_lock):
            log = lane_log(run_lock.run_folder, attempt.lane)
            before = log.stat().st_size if log.exists() else 0
            if await attempt.clean_up(connect, announce=False) and log.exists():
                warn(
                    f"the cleanup of {up.record.lane}:\n{log.read_bytes()[before:].decode(errors='replace')}"
                )
        return await recover(run_lock, engine, engine.timeout, warn)
    return []
