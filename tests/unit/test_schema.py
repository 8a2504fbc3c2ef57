import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from dockerlanes.registry.files import SECTIONS, locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.schema import registry_schema

SCHEMA = registry_schema()
EVERY_FORM = """
[settings]
stagger = "auto"
status-interval = 0
max-log-size = "10m"
kubernetes = { namespace = "ci", pod = { nodeSelector = { disk = "ssd" } } }
[pools]
npm = "10"
[groups]
quick = "api"
[providers.claude]
credentials = [["KEY", "~/.key"], "OTHER"]
lease = { url-env = "URL", token-env = "TOKEN", kind = "chat", env = { KEY = "key" }, ttl = "1h 30m" }
[packages.app]
build = ["make", "-j", 4]
inputs = "src/**"
[images.app]
matrix = { python = [3.11, "3.12"] }
context = "."
args = { PYTHON = "{{python}}", DEBUG = false }
timeout = "{{python}}m"
[states.old]
env = { COUNT = 1 }
[templates.base]
pools = "npm"
weight = "{{size}}"
services.db.image = "postgres:17"
[templates.runs]
run = "true"
[lanes.api]
extends = ["base", "runs"]
matrix = { size = [1, 2], stage = ["tail"], flag = [true] }
exclude = [{ size = 2 }]
stage = "{{stage}}"
exclusive = "{{ flag }}"
timeout = "{{size}}m"
services.db = { ports = ["543{{size}}"], ready = { port = "543{{size}}" } }
[audit]
files = "tests/**"
"""


def errors(text):
    return [error.message for error in Draft202012Validator(SCHEMA).iter_errors(tomllib.loads(text))]


def test_it_is_a_schema_that_describes_every_key():
    Draft202012Validator.check_schema(SCHEMA)
    assert set(SCHEMA["properties"]) == set(SECTIONS)
    for table in (SCHEMA, *SCHEMA["$defs"].values()):
        assert [key for key, value in table["properties"].items() if not value.get("description")] == []
        for value in table["properties"].values():
            assert "default" not in value or Draft202012Validator(value).is_valid(value["default"])


def test_it_accepts_every_form_that_the_loader_does(tmp_path):
    (path := tmp_path / "lanes.toml").write_text(EVERY_FORM)
    assert load(locate(path), {}).lanes
    assert errors(EVERY_FORM) == []


def test_it_accepts_this_project_s_own_registry():
    for path in locate(Path(__file__).parents[2] / "scenarios").files:
        assert errors(path.read_text()) == [], path


@pytest.mark.parametrize(
    "text",
    [
        "[lane.a]",
        "[lanes.a]",
        "lanes.a = { run = '' }",
        "lanes.a = { run = 'x', wieght = 1 }",
        "lanes.a = { run = 'x', weight = 0 }",
        "lanes.a = { run = 'x', timeout = 90 }",
        "lanes.a = { run = 'x', timeout = 'soon' }",
        "lanes.a = { run = 'x', stage = 'last' }",
        "lanes.a = { run = 'x', services.db.prots = [1] }",
        "settings.parallelism = '{{n}}'",
    ],
)
def test_it_rejects_common_mistakes(text):
    assert errors(text)
