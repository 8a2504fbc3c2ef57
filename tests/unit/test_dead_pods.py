from types import SimpleNamespace

import anyio
import pytest

from dockerlanes.cleanup import dead_pods
from dockerlanes.clients.kubernetes import commands
from dockerlanes.store.run_lock import JOB_LABEL
from dockerlanes.util.errors import RefusedError


@pytest.mark.parametrize(
    ("phase", "answers", "is_reached"),
    [("Running", True, True), ("Pending", True, True), ("Pending", False, False), ("Failed", True, False)],
)
def test_a_pod_is_reached_if_its_node_answers_though_its_status_lags(
    monkeypatch, tmp_path, phase, answers, is_reached
):
    async def send(*_):
        return {
            "items": [{"metadata": {"name": "p", "labels": {JOB_LABEL: "key-1"}}, "status": {"phase": phase}}]
        }

    async def connect(*_):
        return SimpleNamespace(send=send, core="")

    async def execute(*_, **__):
        if not answers:
            raise RefusedError("Kubernetes", "reach a container", 500, "container not found")

    monkeypatch.setattr(dead_pods.sweep, "connect_recorded", connect)
    for module in (commands, dead_pods):
        monkeypatch.setattr(module, "execute", execute)
    run_lock = SimpleNamespace(folder=tmp_path, owner="me")
    assert bool(anyio.run(dead_pods.stopped_pod, run_lock, "key", 1)) == is_reached
