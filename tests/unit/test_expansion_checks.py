import pytest

from dockerlanes.util.errors import InputError

MATRIX = 'matrix.suite = ["a", "b"]\n'
SERVICE = 'services.db.image = "postgres:17"\n'
BUILDS = 'packages.app.build = "true"\nimages.base = { context = ".", matrix.py = [3] }\n'


@pytest.fixture
def read(project):
    def read(lane, others=""):
        run = "" if lane.startswith("run") or "\nrun" in lane else 'run = "true"\n'
        project.registry(f"{BUILDS}{others}\n[lanes.unit]\n{run}{lane}")
        return project.load()

    return read


def only_problem(read, *text):
    with pytest.raises(InputError) as caught:
        read(*text)
    (line,) = str(caught.value).splitlines()
    return line


@pytest.mark.parametrize(
    ("lane", "key", "named"),
    [
        (MATRIX + 'run = "pytest -k {{suite}}"', "run", "$MATRIX_SUITE"),
        (MATRIX + 'prepare = ["seed", "{{ suite }}"]', "prepare", "$MATRIX_SUITE"),
        (MATRIX + 'include = [{ suite = "c", db = "x" }]\ncleanup = "drop {{db}}"', "cleanup", "$MATRIX_DB"),
        (MATRIX + SERVICE + 'services.db.ready.run = "ping {{suite}}"', "services.db.ready.run", "suite"),
        (MATRIX + SERVICE + 'services.db.entrypoint = ["{{suite}}"]', "services.db.entrypoint", "suite"),
        (MATRIX + 'env = { "ON_{{suite}}" = 1 }', "env", "suite"),
        (MATRIX + 'matrix.path = ["tests/{{suite}}"]', "matrix.path", "suite"),
        ('env.SUITE = "{{suite}}"', "env.SUITE", "no matrix"),
        ('artifacts = "out/{{suite}}.xml"', "artifacts", "suite"),
        (MATRIX + 'run = ["pytest", "-k", "${MATRIX_SUITE}"]', "run", "MATRIX_SUITE"),
        ('run = ["pytest", "-c", "$LANE_ARTIFACTS/x"]', "run", "LANE_ARTIFACTS"),
        ('run = ["sh", "-c", "echo $1", "_", "${LANE_NAME}"]', "run", "LANE_NAME"),
        (MATRIX + 'run = "pytest -k $MATRIX_SUTE"', "run", "did you mean 'MATRIX_SUITE'"),
        ('run = "pytest $LANE_FILES"', "run", "it needs `files`"),
        ('run = ["bash", "-ec", "jest --shard ${LANE_SHARD}"]', "run", "it needs `split`"),
        ('cleanup = "cat $LANE_ENV"', "cleanup", "LANE_ENV"),
        (SERVICE + 'services.db.ports = [1]\nprepare = "seed $LANE_SERVICE_DB_1"', "prepare", "before any"),
        (SERVICE + 'services.db.command = "serve ${LANE_NAME}"', "services.db.command", "LANE_NAME"),
        (
            SERVICE + 'services.db.ready.run = "test -d $LANE_NAME"',
            "services.db.ready.run",
            "service's `env`",
        ),
        (SERVICE + 'services.db.env.OUT = "${LANE_ARTIFACTS}"', "services.db.env.OUT", "does not get"),
        (SERVICE + 'services.db.mounts = "v-${LANE_SLOT}:/v"', "services.db.mounts", "LANE_SLOT"),
        (SERVICE + 'services.db.ports = [1]\nenv.DB = "${LANE_SERVICE_DB_2}"', "env.DB", "LANE_SERVICE_DB_2"),
        ('env.OUT = "$LANE_ARTIFACTS/x"', "env.OUT", "${LANE_ARTIFACTS}"),
        ('env.SLOT = "${LANE_SLOT:-0}"', "env.SLOT", "${LANE_SLOT}"),
        ('env.SHARD = "${LANE_SHARD}"', "env.SHARD", "it needs `split`"),
        ('env.APP = "${LANE_PACKAGE_APP}"', "env.APP", "`needs`"),
        ('needs = "app"\nenv.APP = "${LANE_IMAGE_APP}"', "env.APP", "LANE_IMAGE_APP"),
        ('env.DIR = "${LANE_CACHE}"', "env.DIR", "it needs `cache`"),
        ('env = { "${LANE_NAME}" = 1 }', "env", "LANE_NAME"),
        ('junit = "${LANE_ARTIFACTS}/junit.xml"', "junit", "LANE_ARTIFACTS"),
        (MATRIX + 'workdir = "${MATRIX_SUITE}"', "workdir", "{{key}}"),
        ('image = "python:3"\ncopy = ["src", "!$LANE_NAME"]', "copy", "LANE_NAME"),
        ('matrix.out = ["${LANE_SLOT}"]', "matrix.out", "LANE_SLOT"),
    ],
)
def test_what_will_not_expand_in_a_lane_is_refused(read, lane, key, named):
    line = only_problem(read, lane)
    assert f": lanes.unit.{key}: " in line
    assert named in line


@pytest.mark.parametrize(
    ("lane", "others", "named"),
    [
        (
            MATRIX + 'extends = "t"',
            'templates.t.prepare = "x {{suite}}"',
            ["templates.t.prepare", "lanes.unit"],
        ),
        ('extends = "t"', 'templates.t.env.A = "${LANE_INDEX}"', ["templates.t.env.A", "lanes.unit"]),
        (MATRIX + 'state = "s"', 'states.s.env.A = "{{suite}}"', ["states.s.env.A", "lanes.unit", "suite"]),
        ('state = "s"', 'states.s.env.A = "${LANE_CACHE}"', ["states.s.env.A", "lanes.unit", "LANE_CACHE"]),
        ("", 'images.i = { build = "make {{py}}", matrix.py = [3] }', ["images.i.build", "$MATRIX_PY"]),
        (
            "",
            'images.i = { context = ".", args.A = "${LANE_PACKAGE_APP}", needs = "app" }',
            ["images.i.args.A"],
        ),
        ("", 'packages.p = { build = "true", verify = "ls $LANE_PACKAGE_APP" }', ["packages.p.verify"]),
        ("", 'packages.p = { build = "true", inputs = "{{src}}" }', ["packages.p.inputs", "src"]),
        ("", 'settings.store = "out/${LANE_RUN_ID}"', ["settings.store", "LANE_RUN_ID"]),
    ],
)
def test_what_will_not_expand_elsewhere_is_refused(read, lane, others, named):
    line = only_problem(read, lane, others)
    assert [each for each in named if each not in line] == []


@pytest.mark.parametrize(
    "lane",
    [
        MATRIX + "run = \"docker inspect -f '{{range .Mounts}}{{.suite}}{{end}} {{other}}' $MATRIX_SUITE\"",
        MATRIX + 'include = [{ suite = "c", flags = "-x" }]\nrun = "pytest $MATRIX_FLAGS"',
        'run = "jest --shard ${LANE_SHARD:-1/1}; test -z \\"$LANE_CACHE\\" || ls $LANE_CACHE"',
        'prepare = "echo LANE_MINE=1 >> $LANE_ENV"\nrun = "echo $LANE_MINE"',
        'required-env = "MATRIX_HOMESERVER"\nrun = "curl $MATRIX_HOMESERVER"',
        'run = ["env", "A=1", "/bin/bash", "-lc", "ls $LANE_ARTIFACTS"]',
        'files = "t"\nsplit = 2\ncache = "c"\nenv.A = "${LANE_FILES_LIST} ${LANE_SHARD} ${LANE_CACHE} $PATH"',
        'needs = ["app", "base-3"]\nenv.A = "${LANE_PACKAGE_APP} ${LANE_IMAGE_BASE} ${LANE_IMAGE_BASE_3}"',
        SERVICE + 'needs = "app"\nservices.db.env.A = "${LANE_PACKAGE_APP}"',
        SERVICE + 'services.db.ports = ["53/udp"]\nenv.A = "${LANE_SERVICE_DB_53_UDP}"',
        MATRIX + SERVICE + 'services.db.entrypoint = "sh -c"\nservices.db.command = ["run $MATRIX_SUITE"]',
        'compose = "compose.yaml"\nenv.A = "${LANE_SERVICE_WEB_80}"',
        'matrix.out = ["${LANE_SLOT}"]\nenv.A = "{{out}}"',
        'description = "Reads {{name}} and $LANE_FILES"',
    ],
)
def test_what_expands_or_is_not_ours_is_accepted(read, lane):
    assert {each.family for each in read(lane).lanes.values()} == {"unit"}


def test_other_programs_templates_can_stand_in_values(read):
    lane = read('env = { GO = "{{if .A}}a{{else}}b{{end}}", JINJA = "{{{{ name }}}}" }').lanes["unit"]
    assert lane.env == {"GO": "{{if .A}}a{{else}}b{{end}}", "JINJA": "{{ name }}"}


@pytest.mark.parametrize("globs", ['"!slow"', '["a", "!../b"]', '["a", "!"]', '"./!a"'])
def test_a_list_of_globs_that_cannot_mean_what_it_says_is_refused(read, globs):
    assert "lanes.unit.files" in only_problem(read, f"files = {globs}")


def test_a_group_can_leave_lanes_out(read):
    groups = 'groups = { few = ["unit", "!*-b"], back = ["!unit", "unit-b", "unit-*"] }'
    found = read('matrix.suite = ["a", "b", "c"]', groups).groups
    assert (found["few"], found["back"]) == (["unit-a", "unit-c"], ["unit-b"])
