"""Requests about the files of a container that is not running, beyond copying them in and out."""

import io
import tarfile
from contextlib import suppress

from dockerlanes.clients import internals
from dockerlanes.clients.docker.containers import Container
from dockerlanes.util.errors import RefusedError, SetupError


async def read_entry(container: Container, path: str) -> tarfile.TarInfo:
    """Return a path's header without its content. Only an archive gives the owner."""

    def request() -> tarfile.TarInfo:
        api, url = container.engine.api, f"/containers/{container.name}/archive"
        options = {"params": {"path": path}, "headers": {"Accept-Encoding": "identity"}}
        with internals.docker_request(api, "GET", url, **options) as response:
            try:
                with tarfile.open(fileobj=response.raw, mode="r|", bufsize=tarfile.BLOCKSIZE) as archive:
                    # A socket gives an empty archive.
                    return archive.next() or tarfile.TarInfo()
            except tarfile.ReadError:
                raise ConnectionResetError("the answer was cut short") from None

    return await container.engine.call(f"read {path} of the container", request)


async def delete(container: Container, path: str) -> None:
    """Remove a file or a folder.

    Docker has no request for that. It does remove what is in an entry's way before it unpacks the entry, and
    a hard link to itself then cannot be made.
    """
    link, packed = tarfile.TarInfo(path.lstrip("/")), io.BytesIO()
    link.type, link.linkname = tarfile.LNKTYPE, link.name
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(link)
    with suppress(RefusedError):
        await container.engine.call(
            f"remove {path} from the container",
            lambda: container.engine.api.put_archive(container.name, "/", packed.getvalue()),
            retry=lambda _: False,
        )
    if await container.stat(path):
        raise SetupError(f"this engine cannot remove {path}, which the service removed during its set-up")
