"""The recipes in the docs, as they are printed, against a real PostgreSQL and a real Redis."""

import re
import secrets
import sys
from pathlib import Path

from support import images
from support.compose import free_port, needs_compose

PAGES = "".join(page.read_text() for page in Path(__file__).parents[2].glob("docs/how-to/*.md"))


def write_recipe(project, *paths):
    # Of the ports only the host's change, since this machine may run such servers itself.
    swaps = {
        "postgres:17": images.postgres(),
        "redis:7": images.redis(),
        "shop-db": f"dockerlanes-test-{secrets.token_hex(4)}",
        "127.0.0.1:5432:": f"127.0.0.1:{free_port()}:",
        "127.0.0.1:6379:": f"127.0.0.1:{(port := free_port())}:",
        "127.0.0.1/6379": f"127.0.0.1/{port}",
    }
    blocks = dict(re.findall(r"(?s)```\w+\n(?:#|--) (\S+)\n(.*?)```", PAGES))
    for path in paths:
        project.write(
            path, re.sub("|".join(map(re.escape, swaps)), lambda match: swaps[match[0]], blocks[path])
        )


def test_the_services_recipe_passes_and_a_bad_migration_is_named(project):
    write_recipe(project, "scenarios/services.toml", "db/schema.sql")
    project.run("all")
    assert project.log("orders").split() == ["tea", "+PONG"]
    assert "INSERT 0 1" in (project.artifacts("orders") / "migrate.log").read_text()

    project.write("db/schema.sql", "create tabel orders;")
    project.run("all", code=1)
    assert project.lanes()["orders"]["reason"].startswith("service migrate: exited with 3")
    assert 'syntax error at or near "tabel"' in project.log("orders")


@needs_compose
def test_the_compose_recipe_passes_with_its_lanes_in_turn(project):
    write_recipe(project, "scenarios/compose.toml", "compose.yaml", "db/schema.sql")
    assert project.run("plan").out.count("Take turns for") == 3
    project.run("all")
    assert project.log("shop-orders") == "tea\n"
    assert project.log("shop-cache").split()[-1] == "+PONG"
    first, second = sorted(project.lanes().values(), key=lambda lane: lane["startedAt"])
    assert first["finishedAt"] <= second["startedAt"]
    assert "ready to accept connections" in (project.artifacts("shop-orders") / "db.log").read_text()


def test_the_upgrade_recipe_restores_the_dump_of_its_release(project):
    write_recipe(project, "scenarios/upgrade.toml")
    project.write("db/release-1.0.sql", "create table orders (item text); insert into orders values ('tea');")
    project.write("db/upgrade.sql", "alter table orders add quantity int not null default 1;")
    project.run("run", "upgrade-1.0")
    assert project.outcomes() == {"dump-1.0": "passed", "upgrade-1.0": "passed"}


def test_the_coverage_recipe_counts_every_part(project):
    write_recipe(project, "scenarios/coverage.toml")
    project.write("shop/__init__.py", "def a():\n    return 1\ndef b():\n    return 2\n")
    for name in "ab":
        project.write(f"tests/test_{name}.py", f"import shop\ndef test_it():\n    assert shop.{name}()\n")
    env = {
        "PATH": f"{Path(sys.executable).parent}:{project.env['PATH']}",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    project.run("run", "coverage", env=env)
    assert project.outcomes().keys() == {"unit-0", "unit-1", "coverage"}
    assert "100%" in project.log("coverage")

    (project.root / "tests/test_b.py").unlink()
    project.run("run", "coverage", env=env, code=1)
    assert "75%" in project.log("coverage")
