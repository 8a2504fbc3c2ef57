"""Tells what a container mounts, and which of its volumes are its alone."""

from dockerlanes.clients.docker.client import Engine, Json


def mount_sources(host: Json) -> list[str]:
    binds = [bind.partition(":")[0] for bind in host.get("Binds") or ()]
    return binds + [mount.get("Source") or "" for mount in host.get("Mounts") or ()]


def writable_mounts(host: Json) -> list[tuple[str, str]]:
    """List the source and the target of each."""
    binds = ([*bind.split(":"), "", ""][:3] for bind in host.get("Binds") or ())
    return [(source, target) for source, target, options in binds if "ro" not in options.split(",")] + [
        (each.get("Source") or "", each.get("Target") or "")
        for each in host.get("Mounts") or ()
        if not each.get("ReadOnly")
    ]


async def inspect_if_present(engine: Engine, name: str) -> Json | None:
    return await engine.call_unless(
        {400, 404}, "inspect a container", lambda: engine.api.inspect_container(name)
    )


async def anonymous_volumes(engine: Engine, details: Json) -> list[str]:
    """List those that were made for this container: none that it was given by name, or has from another."""
    host = details["HostConfig"]
    given = set(mount_sources(host))
    for source in host.get("VolumesFrom") or ():
        if not (other := await inspect_if_present(engine, source.partition(":")[0])):
            return []
        given |= {mount.get("Name") for mount in other["Mounts"]}
    return [
        each["Name"] for each in details["Mounts"] if each["Type"] == "volume" and each["Name"] not in given
    ]
