"""Finds the command that migrates a project's database."""

import posixpath
import re
from dataclasses import dataclass, field

from dockerlanes.onboarding.starter import node_suite, pytest_suite
from dockerlanes.onboarding.starter.project import Project, joined
from dockerlanes.onboarding.starter.suite import Suite

_DJANGO_TEST_DATABASE = (
    "from django.test.utils import setup_databases; setup_databases(1, False, keepdb=True)"
)
# For each tool: the file that shows it, and its command.
_TOOLS = {
    "python": (("migrations/alembic.ini", "flask db upgrade"), ("yoyo.ini", "yoyo apply --batch")),
    "node": (
        ("prisma/migrations", "npx prisma migrate deploy"),
        ("prisma/schema.prisma", "npx prisma db push"),
        ("knexfile.*", "npx knex migrate:latest"),
        ("drizzle.config.*", "npx drizzle-kit migrate"),
        (".sequelizerc", "npx sequelize-cli db:migrate"),
    ),
    "go": (),
}
_SCRIPTS = ("migrate", "db:migrate", "migrate:up", "migration:run")


@dataclass(frozen=True)
class Migration:
    command: str | list[str]
    # The file that shows it.
    source: str
    env: dict[str, str] = field(default_factory=dict)
    # What the test runner needs to use the migrated database.
    runner_option: str = ""


def find(project: Project, suite: Suite) -> Migration | None:
    folder = suite.folder
    if suite.language == "python":
        if project.has(joined(folder, "manage.py")):
            # pytest-django ignores the project's database, and makes one of its own unless it may reuse that.
            settings = pytest_suite.django_settings(project, suite)
            command = ["python3", "manage.py", "shell", "-c", _DJANGO_TEST_DATABASE]
            env = {"DJANGO_SETTINGS_MODULE": str(settings)}
            return Migration(command, "manage.py", env, " --reuse-db") if settings else None
        found = project.matching(["alembic.ini", "*/alembic.ini", "src/*/alembic.ini"], folder)
        for path in sorted(found, key=len):
            # Alembic's `pyproject` template leaves only the logging and the URL in alembic.ini.
            if "script_location" in project.read(path) + project.read(joined(path, "../pyproject.toml")):
                name = posixpath.relpath(path, folder)
                return Migration(["alembic", *["-c", name] * ("/" in name), "upgrade", "head"], name)
    for glob, tool in _TOOLS[suite.language]:
        if project.matching([glob], folder):
            return Migration(tool, glob)
    scripts = node_suite.read_package(project, folder)["scripts"] if suite.language == "node" else {}
    return next((Migration(f"npm run {name}", "package.json") for name in _SCRIPTS if name in scripts), None)


def unexplained_folder(project: Project, suite: Suite) -> str | None:
    """Name a folder of migrations, for a project whose tool is not known."""
    paths = project.matching(["**/{migrations,migrate}/*.{sql,py,js,ts}"], suite.folder)
    return next(
        (posixpath.dirname(path) for path in paths if not re.search(r"(^|/)(tests?|docs)/", path)), None
    )
