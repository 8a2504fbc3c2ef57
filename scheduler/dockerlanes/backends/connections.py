"""Chooses where container lanes run, and holds a run's connections to Docker and to the cluster."""

from typing import TYPE_CHECKING, Protocol

import anyio

from dockerlanes.backends.container_platform import ContainerPlatform
from dockerlanes.backends.docker.unlabelled_resources import may_have_used_docker
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.kubernetes.cluster_platform import ClusterPlatform
from dockerlanes.registry.settings import Options
from dockerlanes.util.concurrency import StartTask

if TYPE_CHECKING:
    from dockerlanes.backends.docker.backend import DockerBackend
    from dockerlanes.backends.kubernetes.backend import KubernetesBackend


def platform_of(options: Options) -> ContainerPlatform:
    return ClusterPlatform(options) if options.runner == "kubernetes" else ContainerPlatform(options)


class Backend(Protocol):
    """What a run asks of an open backend. The methods that remove things return what they could not."""

    async def run_background(self) -> None:
        """Do the work that serves all of its attempts, until cancelled."""

    def hurry(self) -> None:
        """Stop waiting for slow answers, since the user has asked twice to stop."""

    async def sweep_dead_runs(self) -> list[str]:
        """Remove what this machine's dead runs left."""

    async def remove_leftovers(self) -> list[str]:
        """Remove what this run's jobs could not, and what arrived after they ended."""


class Backends:
    """Opens each backend on first use: a run of host lanes may need neither, and then loads neither client."""

    def __init__(self, run: RunEnvironment, start_task: StartTask) -> None:
        self.open_docker: DockerBackend | None = None
        self._open_kubernetes: KubernetesBackend | None = None
        self._run = run
        self._start_task = start_task
        self._connecting = anyio.Lock(fast_acquire=True)

    @property
    def opened(self) -> list[Backend]:
        return [each for each in (self.open_docker, self._open_kubernetes) if each]

    async def docker(self) -> "DockerBackend":
        from dockerlanes.backends.docker.backend import DockerBackend

        if not self.open_docker:
            async with self._connecting:
                if not self.open_docker:
                    self.open_docker = await DockerBackend.open(self._run, self._start_task)
                    self._start_task(self.open_docker.run_background)
        return self.open_docker

    async def kubernetes(self) -> "KubernetesBackend":
        from dockerlanes.backends.kubernetes.backend import KubernetesBackend

        if not self._open_kubernetes:
            async with self._connecting:
                if not self._open_kubernetes:
                    self._open_kubernetes = await KubernetesBackend.open(self._run)
                    self._start_task(self._open_kubernetes.run_background)
        return self._open_kubernetes

    async def remove_leftovers(self) -> list[str]:
        """Remove what the run has left in any backend. Return what could not be removed."""
        stuck = [each for backend in reversed(self.opened) for each in await backend.remove_leftovers()]
        if not self.open_docker and may_have_used_docker(self._run.run_lock):
            from dockerlanes.backends.docker.run_removal import remove_in_time

            stuck += await remove_in_time(self._run, None)
        return stuck

    def creates_may_be_pending(self, *, lanes_were_stopped: bool) -> bool:
        """Tell whether the engine may yet finish a create whose client gave up, or was stopped with its lane."""
        run_lock = self._run.run_lock
        if lanes_were_stopped and any(run_lock.folder.glob(f"{run_lock.docker_marker.name}-*")):
            return True
        return bool(self.open_docker and self.open_docker.engine.unanswered)
