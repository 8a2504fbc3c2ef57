"""Downloads a real project, and makes the checkouts and the image in which its tests are timed."""

import shutil
import sys
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import python_image
from dockerlanes.util import tree
from harness import REPOSITORY, timed

_PEERS_NEED = ("pytest-xdist==3.9.0", "testcontainers==4.15.0")


@dataclass(frozen=True)
class Suite:
    """A project on PyPI. Its registry, requirements and Compose file are in suites/NAME."""

    name: str
    version: str
    # The service's name in the registry, its image's maker in tests/support/images.py, and its port.
    service: str
    server: str
    port: int
    # The options for pytest-xdist on 2 cores, and those that keep a database between runs.
    parallel: str
    keep: str
    # The file of median time, which is edited.
    edited: str

    @property
    def folder(self) -> Path:
        return Path(__file__).with_name("suites") / self.name

    @cached_property
    def lane(self) -> dict:
        return tomllib.loads((self.folder / "lanes.toml").read_text())["lanes"]["tests"]


class Prepared:
    """All that is made before any timing, and is the same for every contender."""

    def __init__(self, suite: Suite, folder: Path) -> None:
        sys.path.append(str(REPOSITORY / "tests"))
        from support import images

        self.suite, self.folder, self.site = suite, folder, folder / "image/site"
        source = ["--no-deps", "--no-binary", suite.name, f"{suite.name}=={suite.version}"]
        timed([sys.executable, "-m", "pip", "download", *source], folder)
        timed("mkdir source && tar xzf *.tar.gz -C source --strip-components 1", folder)
        self.files = tree.files(folder / "source", suite.lane["files"])
        python_image.install(self.site, "-r", suite.folder / "requirements.txt", *_PEERS_NEED)
        self.server = getattr(images, suite.server)()
        self.image = python_image.build(self.site, images.debian())

    def checkout(self, name: str) -> Path:
        """Make a fresh clone, so that no contender finds what another has compiled."""
        root, lane = shutil.copytree(self.folder / "source", self.folder / name), self.suite.lane
        registry = (self.suite.folder / "lanes.toml").read_text().replace(lane["image"], self.image)
        (root / "scenarios").mkdir()
        (root / "scenarios/lanes.toml").write_text(
            registry.replace(lane["services"][self.suite.service]["image"], self.server)
        )
        for path in (self.suite.folder / "compose.yaml", *self.suite.folder.glob("conftest.py")):
            shutil.copy(path, root)
        timed(
            "git init -q && git add . && git -c user.name=b -c user.email=b@example.invalid commit -qm b",
            root,
        )
        return root


def passed_cases(report: Path) -> set[str]:
    return {
        f"{case.get('classname')}.{case.get('name')}"
        for case in ElementTree.parse(report).iter("testcase")
        if all(each.tag not in ("failure", "error", "skipped") for each in case)
    }
