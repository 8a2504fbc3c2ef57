"""Chooses an attempt's runner. Each is imported on first use, so that host lanes load no client."""

from dockerlanes.backends.connections import Backends
from dockerlanes.backends.container_platform import runs_in_pod
from dockerlanes.backends.host.processes import ProcessGroup
from dockerlanes.backends.host.runner import HostRunner
from dockerlanes.backends.host.workspace import HostWorkspace
from dockerlanes.backends.protocol import AttemptControl, Runner
from dockerlanes.backends.spec import AttemptSpec


async def open_runner(
    spec: AttemptSpec,
    control: AttemptControl,
    backends: Backends,
    processes: ProcessGroup,
    workspace: HostWorkspace,
) -> Runner:
    if spec.stays_up:
        from dockerlanes.backends.up_runner import UpRunner

        return UpRunner(spec, control, await backends.docker(), processes, workspace)
    runner = await _command_runner(spec, control, backends, processes, workspace)
    if not spec.attached:
        return runner
    from dockerlanes.backends.docker.attached import AttachedRunner

    if project := spec.attached.prepared.get("COMPOSE_PROJECT_NAME"):
        processes.join_project(project)
    return AttachedRunner(runner, spec, control, (await backends.docker()).engine)


async def _command_runner(
    spec: AttemptSpec,
    control: AttemptControl,
    backends: Backends,
    processes: ProcessGroup,
    workspace: HostWorkspace,
) -> Runner:
    if not spec.lane.image:
        docker = await backends.docker() if spec.lane.services or spec.lane.compose else None
        return HostRunner(spec, control, docker, processes, workspace)
    if spec.interactive:
        from dockerlanes.backends.docker.shell import ShellRunner

        return ShellRunner(spec, control, await backends.docker(), processes)
    if runs_in_pod(spec.lane, spec.run.options):
        from dockerlanes.backends.kubernetes.runner import PodRunner

        return PodRunner(spec, control, await backends.kubernetes())
    from dockerlanes.backends.docker.runner import ContainerRunner

    return ContainerRunner(spec, control, await backends.docker())
