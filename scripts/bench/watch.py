"""From a save to its verdict: `watch` on a fresh database against `docker exec` in a stack that stays up."""

import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import REPOSITORY, Row, Timed, lanes, project, race, timed
from watching import watching

_FILES, _TESTS, _TABLES, _SAVES = 5000, 200, 100, 9
_TEST = "tests/test_0.sql"
_PSQL = "psql -h db -U postgres -v ON_ERROR_STOP=1"
_ENV = 'env = { PGPASSWORD = "test", POSTGRES_PASSWORD = "test" }'
_MIGRATE = f"{_PSQL} -qf /workspace/migrations.sql"


def _project(folder: Path, postgres: str) -> None:
    registry = f"""
        [lanes.api]
        image = "{postgres}"
        {_ENV}
        copy = ["src", "tests"]
        files = ["tests/test_*.sql"]
        run = "for file in $LANE_FILES; do {_PSQL} -f $file; done"
        snapshot = true
        [lanes.api.services.db]
        image = "{postgres}"
        {_ENV}
        ready.run = "pg_isready -h 127.0.0.1"
        [lanes.api.services.migrate]
        image = "{postgres}"
        {_ENV}
        copy = ["migrations.sql"]
        command = "{_MIGRATE}"
        after = "db"
        one-shot = true
    """
    files = {f"src/package{n // 50}/module{n}.py": f"VALUE = {n}\n" * 200 for n in range(_FILES - _TESTS)}
    files |= {f"tests/test_{n}.sql": "select count(*) from table0;\n" for n in range(_TESTS)}
    tables = "".join(f"create table table{n} (id serial primary key, name text);\n" for n in range(_TABLES))
    project(folder, registry, files | {"migrations.sql": tables, ".gitignore": ".artifacts\n"})
    timed(
        "git init -q && git add . && git -c user.name=b -c user.email=b@example.invalid commit -qm b", folder
    )


def save_to_verdict(folder: Path) -> Iterator[Row]:
    sys.path.append(str(REPOSITORY / "tests"))
    from support import images

    postgres, name = images.postgres(), f"bench-{uuid.uuid4().hex[:8]}"
    _project(folder, postgres)

    def save() -> Timed:
        # It fails unless the migrations have run, and if an earlier round's table is there.
        text = f"create table mine as select * from table{_TABLES - 1}; -- {uuid.uuid4()}\n"
        began = time.perf_counter()
        took = await_verdict(lambda: (folder / _TEST).write_text(text))
        ready.append(time.perf_counter() - began - took.seconds)
        return took

    def by_hand() -> Timed:
        took = timed(["docker", "exec", name, "sh", "-c", f"{_PSQL} -f {_TEST}"], folder)
        timed(f"docker exec {name} {_PSQL} -c 'drop table mine'", folder)
        return took

    ready: list[float] = []
    stack = f"docker run -d --name {name} --add-host db:127.0.0.1 -v $PWD:/workspace:ro -w /workspace"
    try:
        timed(f"{stack} -e PGPASSWORD=test -e POSTGRES_PASSWORD=test {postgres}", folder)
        timed(
            f"until docker exec {name} pg_isready -h db; do sleep 0.2; done; docker exec {name} {_MIGRATE}",
            folder,
        )
        with watching(folder, "api") as await_verdict:
            took = race(_SAVES, watch=save, by_hand=by_hand)
    finally:
        timed(["docker", "rm", "-fv", name], folder)
    more = took["watch"] - took["by_hand"]
    yield Row(
        f"from a save to its verdict in `watch`, on a fresh migrated PostgreSQL, with {_FILES:,} files",
        f"{took['watch']:.2f} s; `docker exec` {took['by_hand']:.2f} s: {more:.2f} s more",
        "0.5 s more",
        more <= 0.5,
    )
    yield Row("from that verdict until the next attempt is ready", f"{median(ready):.1f} s")
    yield Row("the same file by `run`", f"{race(3, run=lambda: lanes(folder, 'run', _TEST))['run']:.1f} s")
