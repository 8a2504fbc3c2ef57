"""Lanes that need a migrated PostgreSQL: snapshots against a Compose script and Testcontainers."""

import json
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import python_image
from harness import REPOSITORY, Row, lanes, project, timed

_LANES, _AT_ONCE = 12, 2
_PACKAGES = ("wagtail==8.1.1", "django==5.2.20", "psycopg[binary]")
_APPS = (
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "staticfiles")),
    *(
        f"wagtail.{name}"
        for name in ("admin", "documents", "embeds", "images", "search", "snippets", "users")
    ),
    *(
        f"wagtail.contrib.{name}"
        for name in ("forms", "redirects", "search_promotions", "simple_translation")
    ),
    *("django.contrib.postgres", "taggit", "wagtail"),
)
_DATABASE = {"ENGINE": "django.db.backends.postgresql", "HOST": "db", "NAME": "postgres", "USER": "postgres"}
_SETTINGS = f"""
INSTALLED_APPS = {_APPS}
DATABASES = {{"default": {_DATABASE | {"PASSWORD": "test"}}}}
STATIC_URL = "/static/"
"""
_MIGRATE = "python3 -m django migrate --skip-checks --settings settings"
_READY = "pg_isready -h 127.0.0.1"
# It fails unless the data is there, and if another lane's table is too.
_TEST = "psql -v ON_ERROR_STOP=1 -c 'create table mine as select 1 / count(*) from wagtailcore_page'"
_CLIENT_ENV = {"PGHOST": "db", "PGUSER": "postgres", "PGPASSWORD": "test"}


def _build_application(folder: Path, base: str) -> str:
    python_image.install(site := folder / "app/site", *_PACKAGES)
    (site / "settings.py").write_text(_SETTINGS)
    return python_image.build(site, base)


def migrated_database(folder: Path) -> Iterator[Row]:
    sys.path.append(str(REPOSITORY / "tests"))
    from support import images

    postgres, application = images.postgres(), _build_application(folder, images.debian())
    registry = f"""
        [lanes.a]
        image = "{postgres}"
        env = {{ {", ".join(f'{name} = "{value}"' for name, value in _CLIENT_ENV.items())} }}
        run = "{_TEST}"
        split = {_LANES}
        snapshot = true
        services.db = {{ image = "{postgres}", env.POSTGRES_PASSWORD = "test", ready.run = "{_READY}" }}
        services.migrate = {{ image = "{application}", command = "{_MIGRATE}", after = "db", one-shot = true }}
    """
    health = {"test": _READY, "interval": "100ms", "retries": 600}
    services = {
        "db": {"image": postgres, "environment": {"POSTGRES_PASSWORD": "test"}, "healthcheck": health},
        "migrate": {
            "image": application,
            "command": _MIGRATE,
            "depends_on": {"db": {"condition": "service_healthy"}},
        },
        "test": {
            "image": postgres,
            "command": _TEST,
            "environment": _CLIENT_ENV,
            "depends_on": {"migrate": {"condition": "service_completed_successfully"}},
        },
    }
    compose = f"docker compose -p bench-{uuid.uuid4().hex[:8]}-$1"
    one = f'trap "{compose} down -v -t 0" EXIT; {compose} run --rm -T test'
    project(folder, registry, {"compose.yaml": json.dumps({"services": services}), "one.sh": one})
    shared = project(folder / "shared", f'{registry}\nnetwork = "shared"')
    peer = [sys.executable, Path(__file__).with_name("peer_migrations.py"), _LANES, _AT_ONCE]
    try:
        first, later, shared_first, shared_later = (
            lanes(each, "all", "-j", _AT_ONCE).seconds for each in (folder, folder, shared, shared)
        )
        migrations = (
            next(folder.glob(".artifacts/docker-tests/*/**/migrate.log")).read_text().count("Applying")
        )
        script = timed(f"seq {_LANES} | xargs -P{_AT_ONCE} -n1 bash one.sh", folder).seconds
        library = timed([*peer, json.dumps(services)], folder).seconds
    finally:
        timed(["docker", "rmi", application], folder)
    best = min(script, library)
    yield Row(
        f"{_LANES} lanes on PostgreSQL with Wagtail's {migrations} migrations, {_AT_ONCE} at once, from no snapshot",
        f"{first:.1f} s; Compose {script:.1f} s; Testcontainers {library:.1f} s: {best / first:.1f} times as fast",
        "3 times",
        best / first >= 3,
    )
    measured = f"{later:.1f} s: {best / later:.1f} times as fast"
    yield Row("the same once the snapshot exists", measured, "5 times", best / later >= 5)
    yield Row(
        'both with `network = "shared"`',
        f"{shared_first:.1f} s and {shared_later:.1f} s: "
        f"{best / shared_first:.1f} and {best / shared_later:.1f} times as fast",
    )
