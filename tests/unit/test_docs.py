import re
import shlex
import textwrap
from pathlib import Path

import pytest
import typer

from dockerlanes.cli.main import make_app
from dockerlanes.registry.files import locate
from dockerlanes.registry.lanes import Expansion, LaneKeys
from dockerlanes.registry.loading import load
from dockerlanes.registry.models import ImageKeys
from dockerlanes.registry.overrides import VARIABLES
from dockerlanes.registry.problems import keys_of

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def reference(name):
    return (ROOT / f"docs/reference/{name}.md").read_text()


def blocks(language):
    pattern = rf"(?ms)^ *```{language}\n(.*?)^ *```"
    return [
        (page.name, textwrap.dedent(block))
        for page in PAGES
        for block in re.findall(pattern, page.read_text())
    ]


@pytest.mark.parametrize(("page", "text"), blocks("toml"), ids=lambda value: value[:20])
def test_every_toml_block_is_a_valid_registry(page, text, tmp_path):
    file = tmp_path / f"{page}.toml"
    file.write_text(text)
    assert load(locate(file), {}).digest


def test_every_command_parses():
    group = typer.main.get_command(make_app())
    lines = [
        re.split(r" [|>#&]", line)[0]
        for _, block in blocks("sh") + blocks("yaml")
        for line in re.findall(r"(?m)^[ -]*(?:run: )?dockerlanes (\w.*)", block.replace("\\\n", " "))
    ]
    assert len(lines) > 10
    for line in lines:
        name, *arguments = shlex.split(re.sub(r"\$\{\{.*?\}\}", "1", line))
        group.commands[name].make_context(name, arguments)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_reference_names_every_key_and_variable():
    registry, settings = reference("registry"), reference("settings")
    keys = [key for model in (LaneKeys, Expansion, ImageKeys) for key in keys_of(model)]
    assert [key for key in keys if f"`{key}`" not in registry] == []
    variables = [name for name in VARIABLES.values() if not name.startswith("KUBERNETES_")]
    assert [name for name in variables if f"`{name}`" not in settings] == []


def test_the_commands_page_lists_every_command():
    commands = typer.main.get_command(make_app()).commands
    table = reference("commands").split("\n## ")[0]
    listed = re.findall(r"(?m)^\| `([a-z]+)", table)
    assert sorted(listed) == sorted(name for name, command in commands.items() if not command.hidden)


def test_an_index_leads_to_every_page():
    linked = {
        (index.parent / target).resolve()
        for index in (ROOT / "README.md", ROOT / "docs/reference/README.md")
        for target in re.findall(r"\]\(([^)#]+)", index.read_text())
    }
    assert [page.name for page in PAGES if page.resolve() not in linked] == []
