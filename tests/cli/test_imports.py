"""What commands import, and what the package declares. import-linter checks the layers."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("command", "unwanted"), [("plan", {"anyio", "docker", "kubernetes"}), ("all", {"docker", "kubernetes"})]
)
def test_a_command_does_not_import_the_slow_libraries_that_it_does_not_need(project, command, unwanted):
    image = 'image = "busybox"' if command == "plan" else ""
    project.registry(f'[lanes.a]\nrun = "true"\n{image}')
    listing = project.run(command, fresh=True, env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    imported = set(re.findall(r"^import time:.*\| +(\w+)", listing, re.MULTILINE))
    assert "pydantic" in imported
    assert not imported & unwanted


def test_the_declared_libraries_are_those_that_the_source_imports():
    def normalized(name):
        return re.sub(r"[-_.]+", "-", name).lower()

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["kubernetes"]
    declared = {normalized(re.match(r"[\w.-]+", each)[0]) for each in requirements}
    graph = grimp.build_graph("dockerlanes", include_external_packages=True, cache_dir=None)
    libraries = {name.partition(".")[0] for name in graph.modules} - {"dockerlanes", *sys.stdlib_module_names}
    # Python has zstd from 3.14 on, and the backport is installed only before that.
    distributions = packages_distributions() | dict.fromkeys(
        ("backports", "compression"), ("backports.zstd",)
    )
    assert {normalized(distributions[name][0]) for name in libraries} == declared
