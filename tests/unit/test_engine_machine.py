import ipaddress
import shutil

import anyio

from dockerlanes.backends.docker import shared_folder
from dockerlanes.clients.docker.machine import EngineMachine, find_machine
from dockerlanes.store.layout import Store


def test_ports_leave_loopback_only_for_another_machine_at_a_private_address(monkeypatch):
    def machine(host):
        monkeypatch.setenv("DOCKER_HOST", host)
        return find_machine()

    assert (
        machine("unix:///run/docker.sock")
        == machine("tcp://localhost:2375")
        == EngineMachine(None, "127.0.0.1")
    )
    assert machine("tcp://192.0.2.1:2376").publish_on == "192.0.2.1"
    monkeypatch.setattr(ipaddress.IPv4Address, "is_global", True)
    assert machine("tcp://192.0.2.1:2376") == EngineMachine("192.0.2.1", "127.0.0.1")


def test_a_snap_gets_its_files_in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(shutil, "which", lambda name, path: f"/snap/bin/{name}")
    assert anyio.run(shared_folder.choose, Store(tmp_path / "project")) == tmp_path / "snap/docker/common"
