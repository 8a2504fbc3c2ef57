"""Saves the containers and volumes of a Compose project, and puts them into another project of the same files."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio

from dockerlanes.backends.docker import snapshot_files
from dockerlanes.backends.docker.compose.command import Replacement
from dockerlanes.backends.docker.compose.service_logs import service_of
from dockerlanes.backends.snapshot import Manifest, Snapshot
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Engine, Json
from dockerlanes.clients.docker.containers import Container
from dockerlanes.registry.snapshots import without_one_shots
from dockerlanes.util.concurrency import run_together
from dockerlanes.util.errors import EngineError, SetupError

_VOLUMES = "/dockerlanes-volumes"


def own_volumes(model: Json, override: Json) -> dict[str, str]:
    """Map the key of each volume that lives and dies with the project to its name in Docker."""
    return {
        key: override["volumes"][key].get("name", keys["name"])
        for key, keys in (model.get("volumes") or {}).items()
        if "labels" in override["volumes"].get(key, ()) and not keys.get("driver_opts")
    }


def skip_one_shots(model: Json, override: Json, manifest: Manifest) -> list[str]:
    """Add to the override what a start from a snapshot needs, and return the services to start."""
    services = model["services"]
    one_shots = {name: services[name].get("depends_on") or {} for name in manifest.one_shots}
    inherited = {name: entry for earlier in one_shots.values() for name, entry in earlier.items()}
    lasting = [name for name in services if name not in one_shots]
    for name in lasting:
        keys, earlier = override["services"][name], services[name].get("depends_on") or {}
        if not one_shots.keys().isdisjoint(earlier):
            # `required: false` lets a file name a service whose profile is off.
            waits = (each for each in without_one_shots(earlier, one_shots) if each in services)
            keys["depends_on"] = Replacement(
                {each: _stricter(earlier.get(each), inherited.get(each)) for each in waits}
            )
        saved = manifest.containers.get(f"{name}/1")
        has_own_host = not {"hostname", "network_mode", "uts"} & services[name].keys()
        if saved and has_own_host and f"{name}/2" not in manifest.containers:
            keys["hostname"] = saved.hostname
    return lasting


def _stricter(own: Json | None, inherited: Json | None) -> Json | None:
    return inherited if inherited and (not own or own["condition"] == "service_started") else own


class ProjectFiles:
    """The files of a project whose containers exist. `volumes` comes from `own_volumes`."""

    def __init__(
        self,
        spec: AttemptSpec,
        engine: Engine,
        containers: Sequence[sweep.Resource],
        volumes: Mapping[str, str],
    ) -> None:
        self._spec = spec
        self._engine = engine
        self._containers = {
            f"{service_of(each)}/{each.labels['com.docker.compose.container-number']}": Container(
                engine, each.id
            )
            for each in containers
        }
        self._volumes = volumes

    async def save(self, model: Json, writer: snapshot_files.SnapshotWriter) -> Manifest:
        """Stop the services, which must all be ready, and save them."""
        details = {key: await container.inspect() for key, container in self._containers.items()}
        running = {_service(key) for key, each in details.items() if each["State"]["Running"]}
        one_shots = sorted({*map(_service, details)} - running | {*self._spec.lane.compose_one_shot})
        lasting = [key for key in details if _service(key) not in one_shots]
        _check_volumes_from(model, one_shots)

        async def stop(service: str) -> None:
            for key in (key for key in details if _service(key) == service and service in running):
                await snapshot_files.stop_cleanly(
                    service, self._containers[key], self._spec.run.options.stop_grace
                )

        earlier = {name: keys.get("depends_on") or () for name, keys in model["services"].items()}
        await snapshot_files.stop_in_order(earlier, stop)
        containers = await run_together(
            lambda key: writer.save_container(
                _service(key), self._containers[key], was_filled=bool(one_shots)
            ),
            lasting,
        )
        mounted = {mount.get("Name") for each in details.values() for mount in each["Mounts"]}
        used = [key for key, name in self._volumes.items() if name in mounted]
        async with self._reach(next(iter(details.values())), {"Mounts": self._mounts(used)}) as helper:
            volumes = {key: await writer.save_folder(helper, f"{_VOLUMES}/{key}") for key in used}
        return Manifest(containers=containers, volumes=volumes, one_shots=one_shots)

    async def restore(self, snapshot: Snapshot) -> None:
        """Fill the containers, none of which may have started, and the volumes."""
        manifest = snapshot.manifest
        if (
            self._containers.keys() != manifest.containers.keys()
            or manifest.volumes.keys() - self._volumes.keys()
        ):
            raise SetupError("the Compose project no longer has the containers and volumes of its snapshot")

        async def fill(key: str) -> Json:
            container, saved = self._containers[key], manifest.containers[key]
            details = await container.inspect()
            await self._empty_volumes(details, saved.volumes)
            if details["HostConfig"]["ReadonlyRootfs"]:
                async with self._reach(details, {"VolumesFrom": [container.name]}) as helper:
                    await snapshot_files.restore_container(helper, snapshot, saved)
            else:
                await snapshot_files.restore_container(container, snapshot, saved)
            return details

        details = await run_together(fill, list(self._containers))
        if manifest.volumes:
            mounts = self._mounts(list(manifest.volumes))
            async with self._reach(next(iter(details.values())), {"Mounts": mounts}) as helper:
                for key, archive in manifest.volumes.items():
                    await snapshot_files.empty_folder(helper, f"{_VOLUMES}/{key}")
                    await snapshot_files.restore_archive(helper, snapshot.folder / archive)

    async def _empty_volumes(self, details: Json, targets: Sequence[str]) -> None:
        """Empty a container's unnamed volumes from outside it. Within it, the user's folders may be mounted in them."""
        names = [
            each["Name"]
            for each in details["Mounts"]
            if each["Type"] == "volume" and each["Destination"] in targets
        ]
        if not names:
            return
        mounts = [
            {
                "Type": "volume",
                "Source": name,
                "Target": f"{_VOLUMES}/{name}",
                "VolumeOptions": {"NoCopy": True},
            }
            for name in names
        ]
        async with self._reach(details, {"Mounts": mounts}) as helper:
            for name in names:
                await snapshot_files.empty_folder(helper, f"{_VOLUMES}/{name}")

    def _mounts(self, keys: Sequence[str]) -> list[Json]:
        # Docker creates a volume that only a one-shot uses, and it must then look like one of Compose's.
        labels = self._spec.labels | {sweep.COMPOSE_PROJECT_LABEL: self._spec.key}
        return [
            {
                "Type": "volume",
                "Source": self._volumes[key],
                "Target": f"{_VOLUMES}/{key}",
                "VolumeOptions": {"NoCopy": True, "Labels": labels | {"com.docker.compose.volume": key}},
            }
            for key in keys
        ]

    @asynccontextmanager
    async def _reach(self, like: Json, host_config: Json) -> AsyncIterator[Container]:
        """Provide a container, never started, through which volumes can be read and written whole."""
        helper = Container(self._engine, f"{self._spec.key}-files-{next(self._spec.run.serials)}")
        # It would inherit the project's label from an image that Compose has built.
        labels = self._spec.labels | {sweep.COMPOSE_PROJECT_LABEL: ""}
        try:
            await helper.create(
                {"Image": like["Image"], "Cmd": ["none"], "Labels": labels, "HostConfig": host_config}
            )
            yield helper
        finally:
            # What cannot be removed now is tried again, and reported, when the run ends.
            with anyio.CancelScope(shield=True), suppress(EngineError):
                await helper.remove()


def _service(key: str) -> str:
    return key.rpartition("/")[0]


def _check_volumes_from(model: Json, one_shots: Sequence[str]) -> None:
    if not model["services"].keys() - one_shots:
        raise SetupError("every service of the Compose project has ended, so there is none to save")
    for name, keys in model["services"].items():
        for source in keys.get("volumes_from") or ():
            if source.partition(":")[0] in ("container", *one_shots):
                raise SetupError(
                    f"service {name}: a snapshot cannot hold `volumes_from: {source}`; use a named volume"
                )
