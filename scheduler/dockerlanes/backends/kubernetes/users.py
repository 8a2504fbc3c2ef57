"""Turns `user` into the numeric ids that a pod's spec needs."""

import io
from functools import partial

from dockerlanes.backends.kubernetes import entrypoint, pod_spec
from dockerlanes.backends.kubernetes.backend import KubernetesBackend
from dockerlanes.backends.kubernetes.job import NO_REASON, PodJob
from dockerlanes.backends.kubernetes.start_groups import LANE, StartGroup
from dockerlanes.backends.protocol import AttemptControl
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.accounts import DATABASES, numeric_id
from dockerlanes.clients.kubernetes.api import Json
from dockerlanes.registry.lanes import Lane, Service
from dockerlanes.util.errors import SetupError

_READ_ACCOUNTS = "cat /etc/passwd; echo; echo ::; cat /etc/group"


async def identities(
    backend: KubernetesBackend, spec: AttemptSpec, control: AttemptControl
) -> pod_spec.Identities:
    found: dict[tuple[str, str], Json] = {}
    every: list[Lane | Service] = [spec.lane, *spec.lane.services.values()]
    for options in every:
        if options.image and options.user:
            user, _, group = options.user.partition(":")
            read = partial(_read_database, backend, spec, control, options.image)
            names = {"runAsUser": ("user", user), "runAsGroup": ("group", group)}
            found[options.image, options.user] = {
                key: await numeric_id(kind, name, read) for key, (kind, name) in names.items() if name
            }
    return found


async def _read_database(
    backend: KubernetesBackend, spec: AttemptSpec, control: AttemptControl, image: str, path: str
) -> str:
    """Return an image's /etc/passwd or /etc/group. That takes a pod, so both are read once for each run."""
    with control.waiting(NO_REASON):
        await backend.reading_accounts[image].acquire()
    try:
        if image not in backend.accounts:
            backend.accounts[image] = await _read_accounts(backend, spec, control, image)
        return backend.accounts[image][path]
    finally:
        backend.reading_accounts[image].release()


async def _read_accounts(
    backend: KubernetesBackend, spec: AttemptSpec, control: AttemptControl, image: str
) -> dict[str, str]:
    job = PodJob(backend, spec, control, pod_spec.lifetime(spec, [StartGroup([], LANE)]))
    text = io.BytesIO()
    try:
        await job.place(lambda name: pod_spec.PodSpecBuilder(spec, name, {}).idle_pod(image))
        await job.started(LANE)
        if job.ending(LANE):
            raise SetupError(f"{image} has no shell to look up a user's name with: give `user` as a number")
        await job.execute("read the image's users", LANE, entrypoint.shell(_READ_ACCOUNTS), stdout=text)
    finally:
        await job.remove()
    users, _, groups = text.getvalue().decode(errors="replace").partition("\n::\n")
    return {DATABASES["user"]: users, DATABASES["group"]: groups}
