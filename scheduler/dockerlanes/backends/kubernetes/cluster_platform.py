"""A cluster as the place where container lanes run. The client is loaded only when it is used."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from dockerlanes.backends.container_platform import ContainerPlatform, RemoteImages, runs_in_pod
from dockerlanes.model.prebuilt import Prebuilt
from dockerlanes.planning.plan import Plan
from dockerlanes.store.run_lock import OWNER_LABEL, RunLock
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import name_list

if TYPE_CHECKING:
    from dockerlanes.clients.kubernetes.api import Api

# Begins the name of a file in the run lock's folder that holds a tag, for removal if the run dies in a push.
PUSH_MARKER = "pushing-"
_IMAGE_ID = re.compile(r"(sha256:)?[0-9a-f]{64}")


def cluster_marker(run_lock: RunLock) -> Path:
    """Return the file that exists once the run may have created something in a cluster, and says where."""
    return run_lock.folder / "cluster"


def unremoved_jobs(run_lock: RunLock, problem: object) -> str:
    return f"Jobs with the annotation {OWNER_LABEL}={run_lock.owner}: {problem}"


class ClusterPlatform(ContainerPlatform):
    is_remote = True

    def check(self, plan: Plan, prebuilt: Prebuilt) -> None:
        if not (lanes := [lane for lane in plan.selection.lanes if runs_in_pod(lane, self.options)]):
            return
        from dockerlanes.backends.kubernetes.start_groups import unsupported_keys, unsupported_settings
        from dockerlanes.clients.kubernetes.api import find_kubeconfig

        users: dict[str, list[str]] = {}
        for lane in lanes:
            for key in unsupported_keys(lane):
                users.setdefault(key, []).append(lane.name)
        refusal = "the runner kubernetes cannot honour"
        problems = [f"{name_list(names)}: {refusal} {key}" for key, names in users.items()]
        problems += [f"{refusal} {key}" for key in unsupported_settings(self.options)]
        images = self.remote_images(plan, prebuilt)
        if not self.options.kubernetes.repository and (pushed := images.wanted - images.references.keys()):
            problems.append(
                f"the cluster cannot get the image {name_list(sorted(pushed))}: "
                "set settings.kubernetes.repository, or give --image NAME=REF"
            )
        if problems:
            raise InputError("\n".join(problems))
        find_kubeconfig()

    def remote_images(self, plan: Plan, prebuilt: Prebuilt) -> RemoteImages:
        registry, lanes = plan.registry, plan.selection.to_run
        pods = [lane for lane in lanes if runs_in_pod(lane, self.options)]
        wanted = {str(lane.image) for lane in pods}
        wanted |= {service.image for lane in pods for service in lane.services.values()}
        named = wanted.union(*map(registry.uses, pods)) - {*registry.packages, *prebuilt.archives}
        given = {name: prebuilt.images.get(name, None if name in registry.images else name) for name in named}
        # An id means something only to this machine's engine.
        references = {name: ref for name, ref in given.items() if ref and not _IMAGE_ID.fullmatch(ref)}
        built_here = {*plan.builds("image"), *plan.builds("package")} - prebuilt.names
        used_here = [registry.uses(lane) for lane in lanes if not runs_in_pod(lane, self.options)]
        saved = {service.image for lane in pods if lane.snapshot for service in lane.services.values()}
        remote_only = set(references).difference(saved, *used_here, *map(registry.needs_of, built_here))
        # With such a policy the images may have been loaded into the nodes, and be in no registry.
        loaded = any(
            each.get("name") == "service" and each.get("imagePullPolicy") in ("Never", "IfNotPresent")
            for each in self.options.kubernetes.pod.get("containers", ())
            if isinstance(each, dict)
        )
        return RemoteImages(wanted, references, remote_only, set() if loaded else saved & references.keys())

    async def connect(self) -> "Api":
        from dockerlanes.clients.kubernetes.api import Api

        settings = self.options.kubernetes
        return await Api.connect(settings.context, settings.namespace, self.options.engine_timeout)

    async def describe(self) -> str:
        from dockerlanes.clients.kubernetes.access import check_access

        return await check_access(await self.connect())

    async def sweep_dead_runs(
        self, warn: Callable[[str], None], *, dry_run: bool = False, api: "Api | None" = None
    ) -> list[str]:
        if dry_run:
            warn("the Jobs of dead runs in the cluster would go too, and are not listed")
            return []
        from dockerlanes.clients.kubernetes import sweep

        api, stuck = api or await self.connect(), []
        for owner in sorted(await sweep.dead_owners(api)):
            warn(f"removing the Jobs that a dead run left: {sweep.selector(owner)}")
            stuck += await sweep.clear(api, owner, self.options.engine_timeout)
        return stuck
