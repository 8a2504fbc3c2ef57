import os
import signal
import subprocess
from functools import cache

import pytest

from support import images
from support.project import Project


@cache
def docker_answers():
    try:
        return subprocess.run(["docker", "version"], capture_output=True, check=False).returncode == 0
    except FileNotFoundError:
        return False


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "docker":
            item.add_marker(pytest.mark.docker)


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and not docker_answers():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Docker engine answers")


@pytest.fixture
def make_project(request, tmp_path):
    """For tests that need several checkouts."""
    made = []

    def make(name):
        made.append(Project(tmp_path / name))
        return made[-1]

    yield make
    for project in made:
        project.close(used_docker=bool(request.node.get_closest_marker("docker")))


@pytest.fixture
def project(make_project):
    # Every test also shows that spaces and accents in the path do no harm.
    return make_project("mon projet é")


@pytest.fixture
def busybox():
    return images.busybox()


def pytest_configure():
    # Under `nohup` every child would inherit an ignored SIGHUP, which dockerlanes respects.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
