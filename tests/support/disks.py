import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def small_store(project):
    """Puts the project's store on a file system of 1 MB."""
    project.store.mkdir(parents=True)
    mount = ["sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0"', project.store]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", project.store], check=True)
