import pytest

from dockerlanes.inputs.compose_files import ComposeFiles, interpolate
from dockerlanes.inputs.conflicts import turns
from dockerlanes.util.errors import InputError

TWO_LANES = '[lanes.a]\ncompose = "e2e/compose.yaml"\nrun = "true"\nsplit = 2\n'


@pytest.fixture
def contested(project, monkeypatch):
    def find(compose, lanes=TWO_LANES, **environ):
        project.write("e2e/compose.yaml", compose)
        project.registry(lanes)
        registry = project.load()
        for name, value in environ.items():
            monkeypatch.setenv(name, value)
        return turns(registry, list(registry.lanes.values()))

    return find


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("ports: [5432, '127.0.0.1::80', '0:80', 3000-3005, {target: 80}]", []),
        ("ports:\n    - 22:22", ["port 22"]),
        ("ports: ['127.0.0.1:80:8080', '[::1]:81:80/tcp', '53:53/udp']", ["ports 80-81", "port 53/udp"]),
        ("ports: ['10000-20000:10000-20000/udp']", ["ports 10000-20000/udp"]),
        ("ports: [{target: 80, published: 8080}, {target: 1, published: '7-8'}]", ["port 8080", "ports 7-8"]),
        ("ports: ['${UNSET:-${OTHER:-90}}:80', '${GIVEN:-1}:80', '${UNSET}:80']", ["port 90", "port 77"]),
        ("ports: ['80${LANE_SLOT}:80', '90${LANE_INDEX}:80']", []),
        ("container_name: db", ["container db"]),
        ("container_name: ${COMPOSE_PROJECT_NAME:-shop}-db", []),
        ("network_mode: host", ["host network of db"]),
        ("profiles: [debug]\n    container_name: db", []),
        ("profiles: [e2e]\n    container_name: db", ["container db"]),
    ],
)
def test_what_a_service_fixes(contested, keys, expected):
    found = contested(f"services:\n  db:\n    {keys}\n", GIVEN="77", COMPOSE_PROFILES="x,e2e")
    assert found == {resource: ["a-0", "a-1"] for resource in expected}


def test_fixed_networks_and_volumes_count_unless_external(contested):
    found = contested("""
        networks:
          plain:
          named: {name: shop, ipam: {config: [{subnet: 10.9.0.0/24}]}}
          outside: {name: proxy, external: true}
        volumes: {plain: , named: {name: data, external: false}}
    """)
    assert list(found) == ["network shop", "subnet 10.9.0.0/24", "volume data"]


def test_what_is_external_counts_where_two_stacks_would_mix(contested, project):
    found = contested("""
        services:
          app: {networks: [proxy, back], volumes: ["cache:/root/.npm", "files:/data:ro"]}
          db: {networks: {back: {aliases: [pg]}}, volumes: ["rows:/var/lib/db", "folder:/data"]}
        networks: {proxy: {external: true}, back: {external: true}}
        volumes:
          cache: {external: true}
          files: {external: true}
          rows: {external: true, name: shop}
          folder: {driver_opts: {o: bind, device: ./db}}
    """)
    assert list(found) == ["volume shop", f"folder {project.root}/e2e/db", "network back"]


def test_only_lanes_whose_variables_agree_take_turns(project, contested):
    (project.root / "e2e").mkdir()
    (project.root / "e2e/.env").write_bytes(b"\xef\xbb\xbfBASE=70\r\nPORT=${BASE}0${STEP}\r\n")
    lanes = """
        [templates.t]
        compose = "e2e/compose.yaml"
        run = "true"
        [lanes]
        a = { extends = "t", env.STEP = "${MATRIX_STEP}", matrix.step = [1, 2] }
        b = { extends = "t", env.PORT = 7001 }
    """
    assert contested("services: {db: {ports: ['$PORT:80']}}", lanes) == {"port 7001": ["a-1", "b"]}


def test_anchors_includes_extends_and_overrides_are_followed(project, contested):
    project.write("e2e/parts/.env", "PORT=10")
    project.write("e2e/parts/cache.yaml", "services: {cache: {ports: ['${PORT}:1']}}")
    (project.root / "e2e/base.yaml").write_bytes(
        b"\xef\xbb\xbfservices:\r\n  base:\r\n    ports: ['20:1']\r\n"
    )
    project.write(
        "ci.yaml",
        """
        services:
          gone: {ports: !reset [], container_name: !reset null}
          moved: {ports: !override ["50:1"]}
          web: {container_name: renamed, ports: ["60:1"]}
        """,
    )
    compose = """
        include: [parts/cache.yaml]
        x-common: &common {ports: ["30:1"]}
        services:
          db: {extends: {file: base.yaml, service: base}}
          web: {<<: *common, container_name: web}
          gone: {ports: ["40:1"], container_name: gone}
          moved: {ports: ["45:1"]}
    """
    found = contested(compose, TWO_LANES.replace('"e2e/compose.yaml"', '["e2e/compose.yaml", "ci.yaml"]'))
    assert set(found) == {"container renamed", *(f"port {port}" for port in (10, 20, 30, 50, 60))}


@pytest.mark.parametrize(
    "text", ["services: [", "- a list", "include: [compose.yaml]", "include: [absent.yaml]"]
)
def test_lanes_take_turns_on_a_file_that_cannot_be_read(contested, text):
    assert contested(text) == {"whatever e2e/compose.yaml fixes": ["a-0", "a-1"]}


def test_a_missing_file_is_bad_input_unless_prepare_may_write_it(contested):
    lanes = TWO_LANES.replace("e2e/compose", "absent")
    with pytest.raises(InputError, match=r"lanes\.a\.compose: .*absent\.yaml is not a file"):
        contested("", lanes)
    assert list(contested("", lanes + 'prepare = "true"')) == ["whatever absent.yaml fixes"]


def test_host_lanes_take_turns_on_a_report_in_the_checkout(contested):
    lanes = '[lanes.a]\nrun = "true"\nsplit = 2\nartifacts = "out/*"\njunit = "out/*.xml"'
    assert contested("", lanes) == {"files out": ["a-0", "a-1"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$A ${A} $$A", "a a $A"),
        ("${EMPTY:-x} ${EMPTY-y} ${UNSET-z}", "x  z"),
        ("${A:+x} ${EMPTY:+y} ${EMPTY+z} ${A:?why}", "x  z a"),
        ("${SELF}", "${SELF}"),
    ],
)
def test_variables_expand_as_in_compose(text, expected):
    assert interpolate(text, {"A": "a", "EMPTY": "", "SELF": "${SELF}"}) == expected


BOX = 'image = "python:3"\n'
REPORT = 'artifacts = "out/junit.xml"\njunit = "out/junit.xml"\n'
IN_CHECKOUT = f'{BOX}{REPORT}mounts = ".:/app"\nworkdir = "/app"\n'


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        (IN_CHECKOUT, IN_CHECKOUT, "out/junit.xml"),
        (IN_CHECKOUT, 'workdir = "out"\nartifacts = "*.xml"', "out"),
        (IN_CHECKOUT, 'artifacts = "link/junit.xml"', "out/junit.xml"),
        (REPORT, f'{BOX}{REPORT}copy = "e2e"\nmounts = "ROOT/out:/workspace/out"', "out"),
        (REPORT, f'{BOX}workdir = "/w"\nartifacts = "**/*.xml"\nmounts = "./out:/w/deep/results"', "out"),
        (REPORT, f'{BOX}{REPORT}mounts = ".:/app"', "."),
        (REPORT, f'{BOX}mounts = "./out:/lane/artifacts"', "out"),
        (REPORT, 'services.s = { image = "python:3", mounts = "./out:/results" }', "out"),
        (IN_CHECKOUT.replace(":/app", ":/app:ro"), REPORT, "out/junit.xml"),
        (IN_CHECKOUT.replace(".:", "data:"),) * 2 + ("volume data/out/junit.xml",),
        (f'{BOX}{REPORT}cache = "c"\nworkdir = "/lane/cache"',) * 2 + ("cache c/out/junit.xml",),
        (IN_CHECKOUT, IN_CHECKOUT.replace("junit.xml", "other.xml"), None),
        (IN_CHECKOUT, IN_CHECKOUT.replace('workdir = "/app"', 'workdir = "/app/e2e"'), None),
        (IN_CHECKOUT, IN_CHECKOUT.replace('".:/app"', '[".:/app", "./b:/app/out"]'), None),
        (IN_CHECKOUT, f'{BOX}mounts = [".:/app", "./e2e:/e2e"]\njunit = "junit.xml"', None),
        (f'{BOX}{REPORT}mounts = ["./e2e:/e2e:ro", "./e2e/compose.yaml:/c.yaml"]',) * 2 + (None,),
        (IN_CHECKOUT.replace('workdir = "/app"', 'workdir = "/application"'),) * 2 + (None,),
        ('artifacts = ["a", "!out"]\njunit = "a"', 'artifacts = ["b", "!out"]\njunit = "b"', None),
    ],
)
def test_lanes_take_turns_on_a_report_in_a_place_that_they_share(project, contested, first, second, shared):
    (project.root / "link").symlink_to("out")
    lanes = f'[lanes.a]\nrun = "true"\n{first}\n[lanes.b]\nrun = "true"\n{second}'
    found = contested("", lanes.replace("ROOT", str(project.root)))
    assert found == ({f"files {shared}": ["a", "b"]} if shared else {})


@pytest.mark.parametrize(
    "compose",
    [
        "x-a: &p ['1:1']\nx-b: &p ['80:1']\nservices: {db: {ports: *p}}",
        "services: {db: {ports: [80:1], command: [get, http://db/a?b]}}",
        "%YAML 1.2\n---\nx-a: &a {ports: ['80:1']}\nx-b: &b {ports: ['1:1']}\nservices: {db: {<<: [*a, *b]}}",
    ],
)
def test_yaml_is_read_as_compose_reads_it(contested, compose):
    assert list(contested(compose)) == ["port 80"]


@pytest.mark.parametrize("level", ["[*aN, *aN, *aN]", "{x: *aN, y: *aN, z: *aN}", "{<<: [*aN, *aN, *aN]}"])
def test_an_aliased_node_is_resolved_once(contested, level):
    levels = "".join(f"x-{n + 1}: &a{n + 1} {level.replace('N', str(n))}\n" for n in range(40))
    services = "services: {base: {x-a: *a40}, db: {extends: base, x-a: *a40, ports: ['80:1']}}"
    assert list(contested(f"x-0: &a0 {{k: $V}}\n{levels}{services}")) == ["port 80"]


def test_a_file_that_cannot_be_read_may_fix_what_any_other_does(project, contested):
    project.write("web.yaml", "services: {web: {ports: ['80:1']}}")
    lanes = 'lanes.a = { run = "true", compose = "e2e/compose.yaml" }\nlanes.b = { run = "true", compose = "web.yaml" }'
    assert contested("services: [", lanes) == {"port 80": ["a", "b"]}


def test_a_projects_inputs_do_not_depend_on_what_was_read_before(project):
    a, b = (project.write(f"{name}/compose.yaml", "services: {app: {build: .}}") for name in "ab")
    files = ComposeFiles()
    alone = files.inputs([b], project.root, {})
    assert a.parent / "Dockerfile" in files.inputs([a], project.root, {})
    assert files.inputs([b], project.root, {}) == alone
    assert b.parent / "Dockerfile" in alone


@pytest.mark.parametrize(
    ("volume", "expected"),
    [
        ("./absent:/anywhere", ["e2e/absent"]),
        ("../kept:/anywhere:rw,z", ["kept"]),
        ("{type: bind, source: ../ignored, target: /anywhere}", ["ignored"]),
        ("../seeded:/var/lib/mysql", ["seeded"]),
        ("../seeded:/app", []),
        ("..:/data", []),
        ("../seeded/file:/data/file", []),
        ("./absent:/data:ro", []),
        ("{type: bind, source: ./absent, target: /data, read_only: true}", []),
        ("./slot-${LANE_SLOT}:/data", []),
        ("${LANE_ARTIFACTS}/db:/data", []),
        ("own:/data", []),
    ],
)
def test_stacks_take_turns_on_a_folder_of_data_and_not_on_source(project, contested, volume, expected):
    project.write(".gitignore", "ignored")
    for path in ("kept/.gitkeep", "ignored/file", "seeded/file"):
        project.write(path)
    project.git("init")
    found = contested(f"services:\n  db:\n    volumes:\n    - {volume}\n")
    assert list(found) == [f"folder {project.root}/{path}" for path in expected]


def test_services_take_turns_on_the_place_of_their_data(project, contested):
    mounts = '["rows:/var/lib/postgresql/data", "./db:/data", "pip:/root/.cache", "seed:/data/seed:ro"]'
    lanes = f'[lanes.a]\nrun = "true"\nsplit = 2\nservices.db = {{ image = "db", mounts = {mounts} }}'
    assert contested("", lanes) == {
        "volume rows": ["a-0", "a-1"],
        f"folder {project.root}/db": ["a-0", "a-1"],
    }
