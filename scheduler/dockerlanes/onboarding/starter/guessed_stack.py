"""Guesses the servers of a project that has no Compose file, from what its tests connect to."""

import re
from dataclasses import replace

from dockerlanes.onboarding.starter.compose import Service, Stack
from dockerlanes.onboarding.starter.project import Project
from dockerlanes.onboarding.starter.suite import Suite
from dockerlanes.util import globs

_LOCAL_URL = r"(?:\+\w+)?://(?:(\w*)(?::\w*)?@)?(?:localhost|127\.0\.0\.1)(?::(\d{2,5}))?(?:/(\w+))?"
_IMPORT = r"""(?m)(?:^\s*(?:from|import) |(?:require\(|from )['"])(?:{})\b"""
# For each server: its image, its port, the scheme of its URLs, and its clients.
_SERVERS = {
    "postgres": ("postgres:17", 5432, "postgres(?:ql)?", "psycopg2?|asyncpg|pg"),
    "redis": ("redis:7", 6379, "redis", "(?:aio|io)?redis"),
    "mongo": ("mongo:7", 27017, "mongodb", "pymongo|motor|mongoose|mongodb"),
}


def with_guessed_servers(project: Project, suite: Suite, stack: Stack) -> Stack:
    """Add each server whose client the tests import, or that they name at localhost."""
    helpers = project.matching(["**/conftest.py", "{tests,test}/*.{py,js,ts}"], suite.folder)
    paths = dict.fromkeys(project.matching([*globs.inclusions(suite.files)]) + helpers)
    text = "\n".join(map(project.read, paths))
    services = {}
    for name, (image, port, scheme, clients) in _SERVERS.items():
        url = re.search(scheme + _LOCAL_URL, text)
        is_faked = re.search(rf"fake{name}|{name}\w*-?(mock|memory)|pytest-{name}", suite.dependencies)
        if is_faked or not (url or re.search(_IMPORT.format(clients), text)):
            continue
        user, published, database = url.groups() if url else (None, None, None)
        given = {"POSTGRES_HOST_AUTH_METHOD": "trust", "POSTGRES_USER": user, "POSTGRES_DB": database}
        env = {key: value for key, value in given.items() if value and name == "postgres"}
        services[name] = Service(name, image, env=env, published={port: int(published or port)})
    return replace(stack, services=services)
