"""Builds images with Python packages from wheels that this machine downloads, so that no container needs PyPI."""

import sys
import uuid
from pathlib import Path

from harness import timed

# Debian's Python finds what is here without PYTHONPATH.
_PACKAGES = "/usr/local/lib/python{}.{}/dist-packages".format(*sys.version_info)


def install(site: Path, *requirements: object) -> None:
    timed([sys.executable, "-m", "pip", "install", "--target", site, *requirements], Path.cwd())


def build(site: Path, base: str) -> str:
    """Return the tag of a new image that has the packages in `site`. The folder above it is the build's context."""
    tag, context = f"bench-python:{uuid.uuid4().hex[:8]}", site.parent
    # pip installs and compiles for this Python, so the image must have the same.
    same = f"import sys; assert sys.version_info[:2] == {sys.version_info[:2]}"
    timed(["docker", "run", "--rm", base, "python3", "-c", same], context)
    (context / "Dockerfile").write_text(f"FROM {base}\nCOPY {site.name} {_PACKAGES}\n")
    timed(["docker", "build", "--tag", tag, "."], context)
    return tag
