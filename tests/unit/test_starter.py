"""What `init` writes for projects of the usual shapes. tests/docker/test_init.py runs some of it."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from dockerlanes.inputs.lane_files import owners
from dockerlanes.onboarding.init import STARTER_PATH, write_starter
from dockerlanes.onboarding.starter import run_lines
from dockerlanes.util.errors import InputError

ROOT = Path(__file__).parents[2]
TEST = {"tests/test_a.py": ""}
PYTHON = (
    "FROM python:3.13\nWORKDIR /app\nCOPY requirements.txt .\nRUN pip install -r requirements.txt\nCOPY . .\n"
)
APP = {**TEST, "shop/__init__.py": "", "Dockerfile": PYTHON, "requirements.txt": "pytest"}
DB = {"image": "postgres:17", "environment": {"POSTGRES_PASSWORD": "dev"}}


def compose(**services):
    return {"compose.yaml": json.dumps({"services": services})}


def package(dependencies=(), **scripts):
    return {
        "package.json": json.dumps({"scripts": scripts, "devDependencies": dict.fromkeys(dependencies, "1")})
    }


@pytest.fixture
def init(project, monkeypatch):
    """Run `init` on some files, on a machine that has only npm. Return the registry, with what else it wrote."""
    project.write("bin/npm", mode=0o755)
    (project.root / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(project.root / "bin"))

    def run(files):
        for name, text in files.items():
            project.write(name, text)
        starter = write_starter(project.root)
        project.load()
        dockerfile = "".join(text for path, text in starter.files.items() if path != STARTER_PATH)
        text = (project.root / STARTER_PATH).read_text()
        return tomllib.loads(text) | {
            "todos": "\n".join(starter.todos),
            "dockerfile": dockerfile,
            "text": text,
        }

    return run


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ("compose.yaml compose.override.yml", "compose.yaml compose.override.yml"),
        ("docker-compose.yml compose.override.yaml", "docker-compose.yml compose.override.yaml"),
        ("compose.yml docker-compose.override.yaml", "compose.yml docker-compose.override.yaml"),
        (
            "docker-compose.yaml docker-compose.yml compose.override.yaml compose.override.yml",
            "docker-compose.yml compose.override.yml",
        ),
    ],
)
def test_init_names_the_files_that_compose_would_load(init, present, expected):
    written = init(dict.fromkeys(present.split(), "services: {}"))
    assert written["lanes"]["stack-starts"]["compose"] == expected.split()


@pytest.mark.parametrize(
    ("files", "automatic", "manual"),
    [
        ({}, ["docker-answers"], []),
        ({"Dockerfile": "FROM a\nCMD x\nFROM b\n"}, ["image-builds"], []),
        ({"Dockerfile": "\ufefffrom a\r\n  cmd x\r\n"}, ["image-starts"], []),
        (package(test='echo "Error: no test specified" && exit 1'), ["docker-answers"], []),
        (package(test="echo start && tap"), ["npm-test"], []),
        (package(e2e="cypress") | {"yarn.lock": ""}, ["yarn-e2e"], []),
        (package(e2e="cypress") | {"yarn.lock": ""} | TEST, ["pytest"], ["yarn-e2e"]),
        ({"test_it.py": "", "Dockerfile": "FROM a"}, ["pytest"], []),
    ],
)
def test_all_runs_tests_if_there_are_any_and_the_example_holds(init, project, files, automatic, manual):
    own, _, example = init(files)["text"].partition("# env.DATABASE_URL")
    variable, _, table = example.replace("\n#", "\n").partition("\n")
    project.registry(own + table)
    lanes = project.load().lanes.values()
    assert [lane.name for lane in lanes if not lane.manual] == automatic
    assert [lane.name for lane in lanes if lane.manual] == manual
    (with_database,) = (lane for lane in lanes if lane.services)
    assert f"DB_{with_database.services['db'].ports[0]}" in variable


@pytest.mark.parametrize(
    ("client", "image"),
    [("redis", "redis:7"), ("PyMySQL", "mysql:8"), ("pymongo", "mongo:7"), ("asyncpg", "postgres:17")],
)
def test_the_example_has_the_server_of_the_projects_client(init, project, client, image):
    own, _, example = init(TEST | {"requirements.txt": client})["text"].partition("# env.")
    variable, _, table = example.replace("\n#", "\n").partition("\n")
    project.registry(own + table)
    service = project.load().lanes["pytest"].services["db"]
    assert service.image == image
    assert f"${{LANE_SERVICE_DB_{service.ports[0]}}}" in variable


@pytest.mark.parametrize("has_pytest", [False, True])
def test_a_suite_with_testcontainers_runs_here_and_needs_no_services(init, project, has_pytest):
    if has_pytest:
        project.write("bin/pytest", mode=0o755)
    written = init(TEST | {"requirements.txt": "redis\ntestcontainers"})
    lane = written["lanes"]["pytest"]
    assert "image" not in lane
    assert "services" not in written["text"]
    assert ("install pytest" in written["todos"]) == (not has_pytest)
    # Otherwise `all` would pass with no test run.
    assert list(written["lanes"]) == ["pytest"]
    assert "manual" not in lane


@pytest.mark.parametrize("is_active", [False, True])
def test_a_locked_project_does_not_run_on_a_pytest_of_no_environment(init, project, monkeypatch, is_active):
    project.write("bin/pytest", mode=0o755)
    monkeypatch.setenv("VIRTUAL_ENV", str(project.root if is_active else project.root / "other"))
    assert ("image" in init(TEST | {"uv.lock": ""})["lanes"]["pytest"]) != is_active


@pytest.mark.parametrize(
    ("table", "option"), [("project.optional-dependencies", "--extra"), ("dependency-groups", "--group")]
)
def test_uv_is_asked_for_the_extra_or_group_that_has_pytest(init, project, table, option):
    project.write("bin/uv", mode=0o755)
    written = init(
        TEST | {"uv.lock": "", "pyproject.toml": f"[{table}]\ntest = ['pytest']\ndocs = ['mkdocs']"}
    )
    assert written["lanes"]["pytest"]["run"].startswith(f"uv run {option}=test pytest ")


@pytest.mark.parametrize("sync", ["uv sync", "uv -n sync --frozen"])
@pytest.mark.parametrize("dev", ["'pytest'", "{include-group = 'test'}, {include-group = 'dev'}"])
def test_an_image_that_uv_synced_with_pytest_is_used_as_it_is(init, sync, dev):
    files = {
        "Dockerfile": f"FROM python:3.13\nWORKDIR /app\nCOPY . .\nRUN {sync}\n",
        "pyproject.toml": f"[dependency-groups]\ntest = ['pytest']\ndev = [{dev}]",
        "uv.lock": "",
    }
    dockerfile = init(TEST | files)["dockerfile"]
    assert "ENV PATH=/app/.venv/bin:$PATH" in dockerfile
    assert "pip install" not in dockerfile


@pytest.mark.parametrize(
    "lines",
    [
        "ENV UV_NO_DEV=1\nRUN uv sync",
        "RUN uv sync --no-dev",
        "RUN uv sync --no-default-groups",
        "RUN uv sync --no-group dev",
    ],
)
def test_an_image_that_uv_synced_for_production_gets_the_group_that_has_pytest(init, lines):
    files = {
        "Dockerfile": f"FROM python:3.13\nWORKDIR /app\nCOPY . .\n{lines}\n",
        "pyproject.toml": "[dependency-groups]\ndev = ['pytest']",
        "uv.lock": "",
    }
    export = "env -u UV_NO_DEV -u UV_LOCKED uv export --frozen --no-hashes --group=dev"
    assert export in init(TEST | files)["dockerfile"]


@pytest.mark.parametrize(
    ("lock", "source"),
    [("uv.lock", 'source = {{ editable = "{}" }}\n'), ("poetry.lock", 'type = "directory"\nurl = "{}"\n')],
)
def test_a_package_from_another_folder_is_installed_and_its_current_code_is_tested(init, lock, source):
    files = {
        "Dockerfile": "FROM python:3.13\nWORKDIR /app\nCOPY . .\n",
        "pyproject.toml": "[dependency-groups]\ndev = ['pytest']",
        lock: "".join(map(source.format, (".", "libs/rates", "../outside"))),
        "libs/rates/pyproject.toml": "",
        "libs/rates/src/rates/__init__.py": "",
    }
    written = init(TEST | files)
    assert " libs/rates/pyproject.toml libs/rates/src |" in written["images"]["pytest-image"]["build"]
    assert written["lanes"]["pytest"]["env"]["PYTHONPATH"] == "/workspace:/workspace/libs/rates/src"
    assert "'*-packages/rates'" in written["dockerfile"]


def test_only_skips_that_no_missing_service_or_variable_can_cause_are_allowed(init):
    marks = [
        "skip(reason='broken {{x}}')",
        "skip('too slow')",
        "skipif(sys.version_info[:2] >= (3, 8), reason='old Python')",
        "skipif(sys.platform.startswith('win') or os.name == 'nt', reason='POSIX')",
        "skipif(not os.environ.get('DB'), reason='no database')",
        "skipif(sys.platform == 'linux' and not HAS_REDIS, reason='no Redis')",
        "skipif('not HAS_REDIS', reason='as text')",
        "skip(reason='also at run time')",
        "skip(reason='*')",
    ]
    source = "".join(f"@pytest.mark.{mark}\ndef test_{at}(): pass\n" for at, mark in enumerate(marks))
    hook = "def pytest_collection_modifyitems(items):\n    if DOWN: items[0].add_marker(pytest.mark.skip('down'))\n"
    conftest = hook + "def db(): pytest.skip('also at run time')\n"
    lane = init({"tests/test_a.py": source, "tests/test_b.py": "skip(", "conftest.py": conftest})["lanes"][
        "pytest"
    ]
    assert lane["allow-skips"] == ["broken *x}}", "too slow", "old Python", "POSIX"]


def test_the_run_lines_are_those_that_the_manual_tests():
    page = (ROOT / "docs/how-to/run-single-tests.md").read_text()
    blocks = re.findall(r"(?s)```toml\n(.*?)```", page)
    lanes = {name: lane for block in blocks for name, lane in tomllib.loads(block)["lanes"].items()}
    for name in ("pytest", "node", "jest", "go"):
        assert lanes[name]["run"] == getattr(run_lines, name.upper())
    assert lanes["jest"]["env"] == run_lines.JEST_ENV


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["checks/c_test.py", "tests/slow/test_b.py", "tests/test_a.py"]),
        ({"pytest.ini": "[pytest]\ntestpaths = checks"}, ["checks/c_test.py"]),
        (
            {"tox.ini": "[pytest]\npython_files =\n  check_*.py\n  c_*.py"},
            ["checks/c_test.py", "checks/check_d.py"],
        ),
        (
            {"setup.cfg": "[tool:pytest]\ntestpaths = tests\naddopts = --ignore=tests/slow"},
            ["tests/test_a.py"],
        ),
        (
            {"pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = ["tests/slow"]'},
            ["tests/slow/test_b.py"],
        ),
        (
            {"pyproject.toml": '[tool.pytest]\ntestpaths = ["checks"]', "tox.ini": "[pytest]"},
            ["checks/c_test.py"],
        ),
    ],
)
def test_the_files_are_those_that_pytest_collects(init, project, settings, expected):
    names = "tests/test_a.py tests/slow/test_b.py checks/c_test.py checks/check_d.py build/lib/test_x.py"
    init(dict.fromkeys(names.split(), "") | settings)
    assert sorted(owners(project.load())) == expected


def test_a_later_test_with_the_other_usual_name_is_not_missed(init, project):
    init(TEST)
    project.write("tests/b_test.py")
    assert sorted(owners(project.load())) == ["tests/b_test.py", "tests/test_a.py"]


def test_a_suite_in_a_folder_of_its_own_gets_its_own_lane(init):
    lanes = init(TEST | {f"backend/{path}": text for path, text in APP.items()})["lanes"]
    assert [(name, lane.get("workdir")) for name, lane in lanes.items()] == [
        ("pytest", None),
        ("backend-pytest", "backend"),
    ]
    assert lanes["backend-pytest"]["files"] == ["backend/tests/**/{test_*.py,*_test.py}"]


def test_the_application_gives_the_image_the_variables_and_the_services(init):
    app = {
        "build": {
            "context": ".",
            "dockerfile": "docker/app.Dockerfile",
            "target": "dev",
            "args": ["PY=${PY:-3.12}"],
        },
        "environment": ["DB=postgres://db/${NAME:-shop}", "MAIL=mail:25", "TEMPLATE={{ name }}"],
        "depends_on": ["db", "search"],
    }
    dockerfile = PYTHON.replace("python:3.13", "python:3.13 AS dev") + "FROM dev\nUSER app\n"
    services = {
        "db": DB | {"volumes": ["data:/var/lib/postgresql/data", "./db:/docker-entrypoint-initdb.d"]},
        "search": {"image": "meili", "healthcheck": {"test": ["CMD", "curl", "localhost"]}},
        "mail": {"image": "mailpit", "ports": ["25:25"]},
        "adminer": {"image": "adminer"},
    }
    written = init(APP | {"docker/app.Dockerfile": dockerfile, "db/a.sql": ""} | compose(app=app, **services))
    lane, image = written["lanes"]["pytest"], written["images"]["pytest-base"]
    assert image == {
        "build": 'docker build -f docker/app.Dockerfile --target dev --build-arg PY=3.12 -t "$IMAGE_TAG" .',
        "inputs": ["docker/app.Dockerfile", "requirements.txt"],
    }
    assert lane["env"]["DB"] == "postgres://db/shop"
    assert {name: each["ready"] for name, each in lane["services"].items()} == {
        "db": {"run": "pg_isready -h 127.0.0.1"},
        "search": {"run": ["curl", "localhost"]},
        "mail": {"port": 25},
    }
    assert lane["services"]["db"]["mounts"] == ["./db:/docker-entrypoint-initdb.d:ro"]
    assert (lane["split"], lane["snapshot"], "allow-skips" in lane, "network" in lane) == (
        "auto",
        True,
        False,
        False,
    )
    number = int(re.search(r"lanes.toml:(\d+): Compose also has adminer:", written["todos"])[1])
    assert "adminer" in written["text"].splitlines()[number - 1]


def test_tests_that_expect_localhost_find_each_server_at_its_published_port(init):
    migrate = {"image": "dbmate", "command": "-u postgres://db/shop up", "depends_on": ["db"]}
    cache = {"image": "redis:7", "ports": ["127.0.0.1:6380:6379"]}
    lane = init(TEST | compose(db=DB | {"ports": ["5433:5432"]}, cache=cache, migrate=migrate))["lanes"][
        "pytest"
    ]
    db, cache, migrate = lane["services"].values()
    assert lane["network"] == "shared"
    assert (db["env"]["PGPORT"], db["ready"]["run"]) == ("5433", "pg_isready -h 127.0.0.1 --port=5433")
    assert (cache["command"], cache["ready"]) == (["redis-server", "--port", "6380"], {"port": 6380})
    assert (migrate["command"], migrate["one-shot"]) == ("-u postgres://db:5433/shop up", True)


def test_a_server_that_only_the_tests_name_is_guessed_and_marked(init):
    written = init({"tests/test_a.py": "URL = 'postgresql+asyncpg://ann:pw@localhost/shop'"})
    assert written["lanes"]["pytest"]["services"]["postgres"]["env"] == {
        "POSTGRES_HOST_AUTH_METHOD": "trust",
        "POSTGRES_USER": "ann",
        "POSTGRES_DB": "shop",
    }
    assert "seem to use postgres" in written["todos"]


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (APP | {"alembic.ini": "script_location = db"}, "alembic upgrade head"),
        (
            APP | {"alembic.ini": "", "pyproject.toml": "[tool.alembic]\nscript_location = 'db'"},
            "alembic upgrade head",
        ),
        (APP | {"manage.py": "setdefault('DJANGO_SETTINGS_MODULE', 'shop.settings')"}, "keepdb=True"),
        (
            package(test="vitest") | {"a.test.ts": "", "prisma/migrations/1/a.sql": ""},
            "prisma migrate deploy",
        ),
    ],
)
def test_a_migration_tool_becomes_a_one_shot_with_a_snapshot(init, files, command):
    (lane,) = init(files | compose(db=DB))["lanes"].values()
    step = lane["services"]["migrate"]
    assert command in (step["command"] if isinstance(step["command"], str) else " ".join(step["command"]))
    assert (lane["snapshot"], step["one-shot"], step["after"]) == (True, True, ["db"])
    assert f"!{lane['files'][0]}" in step["copy"]
    assert ("--reuse-db" in lane["run"]) == ("manage.py" in files)


@pytest.mark.parametrize("is_committed", [False, True])
def test_no_secret_of_an_env_file_or_of_the_shell_is_written(init, project, monkeypatch, is_committed):
    monkeypatch.setenv("FROM_SHELL", "canary")
    dotenv = """
        POSTGRES_USER=ann
        POSTGRES_PASSWORD=canary
        DATABASE_URL=postgres://ann:${POSTGRES_PASSWORD}@db:5432/shop?sslmode=disable&password=canary
        STRIPE=sk_canary
        HOOK=https://example.com/canary
        SENTRY_DSN=http://canary7f3a91c04be2d856@db:9000/1
        COPY_OF_NAME=${POSTGRES_PASSWORD}
    """
    app = {"build": {"args": {"T": "$STRIPE"}}, "env_file": ".env", "environment": ["FROM_SHELL"]}
    db = {"image": "postgres", "environment": {"POSTGRES_PASSWORD": "${POSTGRES_PASSWORD:?}"}}
    included = {
        "more.yaml": "services: {cache: {image: redis, command: 'redis-server --requirepass $STRIPE'}}"
    }
    files = (
        APP
        | included
        | {"compose.yaml": json.dumps({"include": ["more.yaml"], "services": {"app": app, "db": db}})}
    )
    project.write(".env", dotenv)
    if is_committed:
        project.commit()
    written = init(files)
    lane = written["lanes"]["pytest"]
    assert "canary" not in str(written)
    assert lane["env"]["DATABASE_URL"] == "postgres://ann:test@db:5432/shop?sslmode=disable"
    assert lane["services"]["db"]["env"] == {"POSTGRES_PASSWORD": "test"}
    assert "STRIPE, HOOK" in written["todos"]
    assert ("!.env" in lane["copy"]) != is_committed


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"requirements.txt": "flask", "requirements-dev.txt": "pytest"},
            "pip install -r requirements-dev.txt",
        ),
        ({"requirements.txt": "flask"}, '"import pytest" || python3 -m pip install pytest'),
        (
            {"requirements.txt": "", "pyproject.toml": "[project.optional-dependencies]\ntest = ['pytest']"},
            "pip install -e '.[test]'",
        ),
        (
            {"Dockerfile": "FROM python\nCOPY shop /srv/x/shop\n"},
            "mv /srv/x /workspace && ln -s /workspace /srv/x",
        ),
        ({"Dockerfile": "FROM python\nCOPY . .\n"}, "ln -s /workspace/shop /shop"),
        (
            {
                "Dockerfile": "FROM python AS a\nCOPY . /src\nFROM python\nCOPY --from=a /src/shop /opt/shop\nUSER app"
            },
            "ln -s /workspace/shop /opt/shop",
        ),
    ],
)
def test_the_test_image_adds_pytest_and_drops_the_old_source(init, files, expected):
    assert expected in init(APP | files)["dockerfile"]


def test_a_folder_beside_the_code_is_source(init):
    dockerfile = "FROM python\nWORKDIR /app\nCOPY templates templates\nCOPY . .\n"
    written = init(APP | {"Dockerfile": dockerfile, "templates/a.html": ""})
    assert written["images"]["pytest-base"]["inputs"] == ["Dockerfile", "requirements.txt"]


@pytest.mark.parametrize(
    ("script", "lane", "start", "files"),
    [
        (
            "node --import tsx --test",
            "node",
            "node --import tsx --test ",
            ["src/a.test.js", "test/b.js", "test/deep/c.js"],
        ),
        ("TZ=UTC jest --watchAll -i", "jest", "npx jest -i --reporters", ["src/a.test.js"]),
        ("npm run unit", "vitest", "npx vitest run --reporter=default", ["src/a.test.js"]),
        (
            "mocha -R dot -r test/b.js 'test/deep/*.js'",
            "mocha",
            "npx mocha -r test/b.js --reporter",
            ["test/deep/c.js"],
        ),
        ("mocha", "mocha", "npx mocha --reporter", ["test/b.js"]),
    ],
)
def test_a_node_lane_follows_the_test_script(init, project, script, lane, start, files):
    tests = dict.fromkeys(["src/a.test.js", "test/b.js", "test/deep/c.js", "node_modules/x/d.test.js"], "")
    written = init(package(test=script, unit="vitest run") | tests)["lanes"][lane]
    assert written["run"].startswith(start)
    assert written.get("env", {}).get("TZ") == ("UTC" if "TZ" in script else None)
    assert sorted(owners(project.load())) == files


def test_every_mocha_part_loads_the_files_that_have_no_tests(init, project):
    files = {
        "test/a.js": "it('works', () => {})",
        "test/hooks.js": "before(() => /a/.test('a'))",
        "test/setup.js": "",
    }
    lane = init(package(test="mocha -r ./test/setup.js") | files)["lanes"]["mocha"]
    assert lane["run"].startswith("npx mocha -r ./test/setup.js --file test/hooks.js --reporter")
    assert list(owners(project.load())) == ["test/a.js"]


@pytest.mark.parametrize(
    "settings",
    [
        {".mocharc.json": '{"spec": "test/**/*.spec.js", "require": "test/b.js"}'},
        {".mocharc.yml": "spec:\n  - ./test/**/*.spec.{js,ts}\nrequire:\n  - test/b.js\n"},
        {".mocharc.cjs": "module.exports = {\n  spec: [\n    'test/deep',\n  ],\n  file: 'test/b.js'}"},
        {"package.json": '{"scripts": {"test": "mocha"}, "mocha": {"spec": ["test/deep/*.js"]}}'},
    ],
)
def test_mochas_spec_gives_the_files_and_a_part_runs_only_its_own(init, project, settings):
    tests = dict.fromkeys(["test/deep/a.spec.js", "test/b.js"], "it('works')")
    lane = init(package(test="mocha") | tests | settings)["lanes"]["mocha"]
    assert list(owners(project.load())) == ["test/deep/a.spec.js"]
    assert run_lines.MOCHA_ONLY_LANE_FILES in lane["run"]


def test_go_runs_in_the_stage_that_has_go_with_its_tags_and_without_the_old_program(init):
    dockerfile = (
        "FROM golang:1.23 AS build\nWORKDIR /src\nCOPY . .\nRUN go build -o /out/shop .\nFROM scratch\n"
    )
    written = init(
        {"go.mod": "module shop", "a_test.go": "//go:build integration\n", "Dockerfile": dockerfile}
    )
    assert written["images"]["go-base"] == {"context": ".", "target": "build"}
    assert written["lanes"]["go"]["env"]["GOFLAGS"] == "-tags=integration"
    assert "find /out/shop -type f" in written["dockerfile"]


def test_files_with_a_bom_and_crlf_give_the_same_registry(make_project):
    written = []
    for name, start, end in (("plain", "", "\n"), ("windows", "\ufeff", "\r\n")):
        root = make_project(name).root
        shutil.copytree(
            ROOT / "examples/shop", root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pyc")
        )
        (root / "pytest.ini").write_text("[pytest]\ntestpaths = tests\n")
        for file in filter(Path.is_file, root.rglob("*")):
            file.write_text(start + file.read_text(), encoding="utf-8", newline=end)
        written.append(write_starter(root).files)
    assert written[0] == written[1]


@pytest.mark.parametrize(
    "text",
    [
        "services: [",
        "services: {db: {image: postgres, environment: 3, ports: {a: b}}}",
        "services: {db: {image: [postgres], user: [1]}}",
        'services: {db: {image: postgres, command: "it\'s"}}',
        "services: {a: {image: redis, depends_on: [b]}, b: {image: redis, depends_on: [a]}}",
    ],
)
def test_a_compose_file_that_cannot_be_used_is_named_and_the_registry_still_loads(init, text):
    assert "compose.yaml cannot be read" in init(APP | {"compose.yaml": text})["todos"]


def test_nothing_is_written_if_one_file_is_in_the_way(init, project):
    with pytest.raises(InputError, match="Dockerfile exists already"):
        init(APP | {"scenarios/pytest/Dockerfile": "mine"})
    assert [path.read_text() for path in project.root.glob("scenarios/**/*") if path.is_file()] == ["mine"]
