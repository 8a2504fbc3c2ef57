import pytest

from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.registry.overrides import Overrides, configure
from dockerlanes.util.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(text, matrix=None, **other_files):
        (tmp_path / "scenarios").mkdir(exist_ok=True)
        for name, content in {"a": text, **other_files}.items():
            (tmp_path / f"scenarios/{name}.toml").write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return load(locate(tmp_path / "scenarios"), matrix or {})

    return read


def problems(read, text, **options):
    with pytest.raises(InputError) as caught:
        read(text, **options)
    return str(caught.value).splitlines()


def test_templates_merge_tables_and_replace_other_values(read):
    lane = read("""
        pools = { npm = 2, pip = 2 }
        templates.base = { env = { A = "1", B = "1" }, pools = ["npm"], weight = 3 }
        templates.child = { extends = "base", env.B = "2" }
        lanes.a = { extends = "child", run = "true", pools = ["pip"], env.C = true }
    """).lanes["a"]
    assert (lane.env, lane.pools, lane.weight) == ({"A": "1", "B": "2", "C": "true"}, ("pip",), 3)


def test_a_matrix_fills_every_value_but_commands(read):
    registry = read("""
        [lanes.up]
        matrix = { py = [3.10, "3.12"], os = ["a/b", "c"] }
        exclude = [{ py = "3.12", os = "c" }]
        include = [{ os = "d", py = 3.9 }, { py = 3.10, os = "c" }]
        run = "echo {{other}} {{.py}}"
        env = { run = "{{ py }} {{.Id}}" }
        services.command = { image = "python:{{py}}", command = "{{end}}" }
    """)
    assert registry.groups == {"up": ["up-3.10-a-b", "up-3.10-c", "up-3.12-a-b", "up-3.9-d"]}
    lane = registry.lanes["up-3.10-a-b"]
    assert (lane.run, lane.env, lane.row) == (
        "echo {{other}} {{.py}}",
        {"run": "3.10 {{.Id}}"},
        {"py": "3.10", "os": "a/b"},
    )
    assert (lane.services["command"].image, lane.services["command"].command) == ("python:3.10", "{{end}}")


def test_matrix_values_can_be_replaced(read):
    text = 'lanes.a = { run = "true", matrix.v = [1, 2], include = [{ v = 3 }], weight = "{{v}}" }'
    assert {name: lane.weight for name, lane in read(text, {"v": ["5"]}).lanes.items()} == {"a-5": 5}
    assert problems(read, text, matrix={"vv": ["5"]}) == [
        "--matrix: unknown matrix key 'vv'; did you mean 'v'?"
    ]


def test_split_lanes_and_groups(read):
    registry = read("""
        lanes.a = { run = "true", split = 2, groups = "quick" }
        lanes.b = { run = "true" }
        groups.both = ["quick", "b*"]
    """)
    assert registry.groups == {"a": ["a-0", "a-1"], "quick": ["a-0", "a-1"], "both": ["a-0", "a-1", "b"]}
    assert registry.lanes["a-1"].part == (1, 2)


def test_all_problems_come_at_once_with_file_and_key(read):
    found = problems(
        read,
        '[settings]\nparalelism = 2\n[lanes.x]\nextends = "t"\nrun = "true"\n[lanes.y]\nrun = "true"\npools = ["nmp"]',
        b='pools.npm = 1\n[templates.t]\ntimeout = 30\n[lanes.y]\nrun = "true"',
    )
    assert sorted(found) == [
        "scenarios/a.toml: lanes.y.pools: unknown pool 'nmp'; did you mean 'npm'?",
        "scenarios/a.toml: settings.paralelism: unknown key 'paralelism'; did you mean 'parallelism'?",
        "scenarios/b.toml: lanes.y: already defined in scenarios/a.toml",
        'scenarios/b.toml: templates.t.timeout: expected a duration with its unit, such as "250ms", "90s" or "1h30m"',
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('lanes."../x".run = "true"', "a name starts with"),
        ('lanes.Api.run = "true"\nlanes.api.run = "true"', "differs only in case"),
        ('lanes.a = { run = "true", matrix.v = ["x/y", "x y"] }', "'a-x-y' is already defined"),
        ("pools.npm = 0", "pools.npm: must be greater than or equal to 1"),
        ("pools.parallelism = 1", "belongs to a setting"),
        ("settings.parallelism = -1", "settings.parallelism: must be greater"),
        ("providers.p.limit = true", "providers.p.limit: expected a number"),
        ('lanes.a = { run = "true", weight = 1.5 }', "lanes.a.weight"),
        ('lanes.a = { run = "true", timeout = "0s" }', "lanes.a.timeout"),
        ('lanes.a = { run = "true", timeout = "99999999999999d" }', "out of range"),
        (
            'lanes.a = { run = "true", retries = 1, retry-on = ["("] }',
            "retry-on[0]: not a regular expression",
        ),
        ('lanes.a = { run = "true", retry-on = ["x"] }', "this needs retries"),
        ('lanes.a = { run = "true", idle_timeout = "1s" }', "did you mean 'idle-timeout'"),
        ('lanes.a = { run = "true", name = "b" }', "unknown key 'name'"),
        ('lanes.a = { run = "true", env.A = "${LANE_ARTIFACT}" }', "did you mean 'LANE_ARTIFACTS'"),
        ('lanes.a = { run = "true", env.LANE_NAME = "b" }', "dockerlanes sets this variable"),
        ('lanes.a = { run = " " }', "expected a command"),
        ("lanes.a = { weight = 1 }", "lanes.a.run: this key is required"),
        ('lanes.a = { run = "true", user = "app" }', "lanes.a.user: this needs a lane with an image"),
        ('lanes.a = { run = "true", image = "x:1", copy = ["../up"] }', "does not leave its folder"),
        ('lanes.a = { run = "true", image = "x:1", memory = 512 }', "a size with its unit"),
        ('lanes.a = { run = "true", providers = ["p"] }', "unknown provider 'p'"),
        ('lanes.a = { run = "true", needs = ["nope"] }', "unknown image, package, lane or group"),
        (
            'images.functional.context = "."\nlanes.a = { run = "true", image = "functionl" }',
            "mean 'functional'",
        ),
        ('lanes.a = { run = "true", services.db = { image = "x", ready.prot = 1 } }', "did you mean 'port'"),
        ('lanes.a = { run = "true", services.db = { image = "x", after = "db" } }', "a cycle: db → db"),
        ('lanes.a = { run = "true", matrix.v = [1], env.A = "{{w}}" }', "unknown matrix key 'w'"),
        ('lanes.a = { run = "true", matrix.v = [] }', "must not be empty"),
        ('lanes.a = { run = "true", groups = ["b"] }\nlanes.b.run = "true"', "a lane and of a group"),
        ('templates.t.extends = "u"\ntemplates.u.extends = "t"', "a cycle of templates"),
        ("templates.unused.wieght = 1", "did you mean 'weight'"),
        ('images.a = { context = ".", needs = "b" }\npackages.b = { build = "x", needs = "a" }', "a cycle"),
        ('images.a = { build = "x", target = "y" }', "a build command cannot have target"),
        ('images.a-b.context = "."\npackages.a_b.build = "x"', "case or punctuation"),
        ('[[lanes]]\nrun = "true"', "expected a table"),
        ('[lane.a]\nrun = "true"', "did you mean 'lanes'"),
        ('[lanes.a\nrun = "true"', "line 1"),
        ('[lanes.a]\nrun = "true"'.encode("utf-16"), "save it as UTF-8"),
        ('lanes.a = { run = "true", split = 200000 }', "limit of 100,000"),
        (
            '[lanes.a]\nrun = "true"\n' + "".join(f"matrix.k{n} = {list(range(10))}\n" for n in range(9)),
            "limit of",
        ),
    ],
)
def test_bad_input_names_its_cause(read, text, complaint):
    [found] = problems(read, text)
    assert found.startswith("scenarios/a.toml: ")
    assert complaint in found


def test_a_rejected_value_is_not_quoted(read):
    assert "hunter2" not in "".join(
        problems(read, 'lanes.a = { run = "true", weight = "hunter2", env = "hunter2" }')
    )


def test_the_digest_ignores_how_the_registry_was_saved(read):
    first, second = '[lanes.a]\nrun = """\none\ntwo"""\n', '[lanes.b]\nrun = "true"\n'
    digest = read(first + second).digest
    assert read(b"\xef\xbb\xbf" + (second + "\n\n" + first).replace("\n", "\r\n").encode()).digest == digest
    assert read(first + second + "weight = 2").digest != digest


def test_fifty_thousand_lanes_load(read):
    assert len(read('lanes.a = { run = "true", split = 50000 }').lanes) == 50_000


def test_a_flag_beats_the_environment_which_beats_the_registry(read):
    registry = read("""
        pools = { npm = 1, pip = 1 }
        providers.claude = {}
        settings = { parallelism = 2, lane-timeout = "1m", order = "declared", env-prefix = "OLD_" }
    """)
    environ = {
        "DOCKERLANES_PARALLELISM": "3",
        "OLD_LANE_TIMEOUT_MS": "1500",
        "OLD_LIVE_CLAUDE_LIMIT": "2",
        "DOCKERLANES_NPM_LIMIT": "5",
        "DOCKERLANES_FAIL_FAST": "0",
        "DOCKERLANES_LIVE_MODE": "Skip",
        "DOCKERLANES_ORDER": "",
    }
    configured = configure(registry, environ, Overrides({"parallelism": "4"}, {"npm": "6"}))
    options, limits = configured.options, configured.limits
    assert (options.lane_timeout, options.order, options.fail_fast, options.live_mode) == (
        1.5,
        "declared",
        False,
        "skip",
    )
    assert [limits[pool] for pool in ("parallelism", "docker", "npm", "pip", "live:claude")] == [
        4,
        4,
        6,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("environ", "flags", "complaint"),
    [
        (
            {"DOCKERLANES_PARALLELISM": "many"},
            Overrides({}, {}),
            "DOCKERLANES_PARALLELISM: must be a valid integer",
        ),
        ({}, Overrides({"lane-timeout": "30"}, {}), "--lane-timeout: expected a duration"),
        ({}, Overrides({}, {"live": "0"}), "--limit live: must be greater"),
        ({}, Overrides({}, {"servce": "1"}), "did you mean 'service'"),
    ],
)
def test_a_bad_setting_names_where_it_was_given(read, environ, flags, complaint):
    with pytest.raises(InputError, match=complaint):
        configure(read(""), environ, flags)
