import pytest

from dockerlanes.errors import InputError
from dockerlanes.planning.compose_files import interpolate
from dockerlanes.planning.turns import turns
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load

TWO_LANES = '[lanes.a]\ncompose = "e2e/compose.yaml"\nrun = "true"\nsplit = 2\n'


@pytest.fixture
def contested(project, monkeypatch):
    def find(compose, lanes=TWO_LANES, **environ):
        project.write("e2e/compose.yaml", compose)
        project.registry(lanes)
        registry = load(locate(project.root / "scenarios"), {})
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
