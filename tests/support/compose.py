"""For tests that use Docker Compose."""

import os
import socket
import subprocess
from functools import cache

import pytest

from support.project import docker, docker_images

# The keys of a service that only stays up, and takes none of the engine's few networks.
SLEEPER = "command: sleep 300, network_mode: none, init: true"


@cache
def _has_compose():
    return subprocess.run("docker compose version", shell=True, capture_output=True).returncode == 0


needs_compose = pytest.mark.skipif(
    not os.environ.get("CI") and not _has_compose(), reason="there is no Docker Compose plugin"
)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def project_resources(name):
    label = f"label=com.docker.compose.project={name}"
    listings = (["container", "ls", "-a"], ["network", "ls"], ["volume", "ls"])
    return [each for listing in listings for each in docker(*listing, "-q", "--filter", label).split()]


def project_images(names):
    repositories = docker_images("--format", "{{.Repository}}").split()
    return [each for each in repositories if each.startswith(tuple(f"{name}-" for name in names))]
