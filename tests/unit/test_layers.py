import ast
from pathlib import Path

import pytest

import dockerlanes

SOURCE = Path(dockerlanes.__file__).parent


def importers_of(prefix):
    found = set()
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
            if any(f"{name}.".startswith(f"{prefix}.") for name in names):
                found.add(file.relative_to(SOURCE).parts[0])
    return found


@pytest.mark.parametrize(
    ("module", "allowed"),
    [
        ("docker", {"engine"}),
        ("kubernetes", {"cluster"}),
        ("typer", {"cli"}),
        ("dockerlanes.reports", {"reports", "execution", "onboarding", "cli"}),
        ("dockerlanes.planning", {"planning", "builds", "reports", "execution", "onboarding", "cli"}),
        ("dockerlanes.cli", {"cli", "__main__.py"}),
        ("dockerlanes.execution", {"execution", "cleaning", "cli"}),
    ],
)
def test_a_layer_is_imported_only_from_above(module, allowed):
    assert importers_of(module) <= allowed


@pytest.mark.parametrize("module", ["anyio", "time", "dockerlanes.engine", "dockerlanes.runners"])
def test_decisions_have_no_clock_and_no_engine(module):
    assert not importers_of(module) & {"dispatch", "planning", "registry"}
