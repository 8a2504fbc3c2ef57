from functools import partial

import pytest

from dockerlanes.inputs.checkout import read_source
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.reuse.onbuild import inherits_onbuild
from dockerlanes.selection.by_change import changed_lanes
from dockerlanes.util.errors import InputError

REGISTRY = """
    [packages.app]
    build = "make"
    inputs = ["src/**/*.c"]
    [images.base]
    context = "images/base"
    [images.full]
    context = "../shared"
    dockerfile = "Full.Dockerfile"
    needs = ["base", "app"]
    [states.old]
    home = "homes/old"
    env = { CHANNEL = "stable" }
    [templates.plain]
    image = "busybox:1"
    run = "true"
    [lanes]
    host = { run = "true", paths = ["docs/*.md", "linked/**"] }
    bare = { run = "true", image = "base" }
    full = { run = "true", image = "full" }
    copier = { extends = "plain", copy = ["scripts"], mounts = ["./data:/data", "volume:/v"] }
    stateful = { extends = "plain", state = "old" }
    sidecar = { extends = "plain", services.db = { image = "base", copy = ["seed.sql"] } }
    part = { extends = "plain", files = ["tests/*.py"], split = 2 }
"""
FILES = "docs/a.md src/a/main.c images/base/Dockerfile ../shared/x homes/old/rc scripts/go tests/a.py tests/b.py real/x"


@pytest.fixture
def app(make_project):
    """It lies in a folder of its repository."""
    repository, project = make_project("repository"), make_project("repository/app é")
    project.registry(REGISTRY)
    for path in FILES.split():
        project.write(path, "1")
    (project.root / "linked").symlink_to("real")
    project.write(".gitignore", "*.pyc")
    repository.commit()
    project.git("checkout", "-qb", "topic")
    return project


def changed(project, ref="main"):
    location = locate(project.root / "scenarios")
    registry = load(location, {})
    onbuild = partial(inherits_onbuild, registry, 1)
    return changed_lanes(registry, location, {}, list(registry.lanes.values()), ref, inherits_onbuild=onbuild)


def test_a_file_picks_just_the_lanes_that_read_it(app):
    for path, lanes in {
        "README": "",
        "scripts/x.pyc": "",
        "scripts-old/go": "",
        "docs/deep/a.md": "",
        "docs/new ü.md": "host",
        "real/x": "host",
        "src/a/main.c": "full",
        "../shared/x": "full",
        "images/base/Dockerfile": "bare full sidecar",
        "scripts/go": "copier",
        "data/rows": "copier",
        "homes/old/rc": "stateful",
        "seed.sql": "sidecar",
        "tests/b.py": "part-1",
        "tests/0.py": "part-0 part-1",
    }.items():
        app.write(path, "2")
        reasons = changed(app)
        assert " ".join(reasons) == lanes, path
        assert all(path in reason for reason in reasons.values())
        app.git("stash", "-qu")


@pytest.mark.parametrize(
    ("dockerfile", "keys", "picking"),
    [
        ("FROM python:3\nCOPY deps.txt conf/*.ini /", "", "deps.txt conf/a.ini .dockerignore"),
        ("FROM python:3\nCOPY . /", "", "deps.txt conf/a.ini app.py .venv/x .dockerignore"),
        ("FROM python:3\nCOPY linked /", "", "deps.txt conf/a.ini app.py .venv/x .dockerignore"),
        ("FROM python:3\nCOPY .venv/x /", "", ".venv/x .dockerignore"),
        ("FROM python:3-onbuild", "", "deps.txt conf/a.ini app.py .venv/x .dockerignore"),
        ("ARG PLAIN_IMAGE\nFROM $PLAIN_IMAGE", "needs = ['plain']", ".dockerignore"),
        (
            "ARG COPYING_IMAGE\nFROM $COPYING_IMAGE",
            "needs = ['copying']",
            "deps.txt conf/a.ini app.py .venv/x .dockerignore",
        ),
        (
            "ARG B=python\nFROM $B",
            "build-flags = ['--build-arg', 'B']",
            "deps.txt conf/a.ini app.py .venv/x .dockerignore",
        ),
    ],
)
def test_a_context_counts_by_what_the_build_can_read(project, dockerfile, keys, picking):
    project.registry(f"""
        lanes.a = {{ image = "app", run = "true" }}
        images.plain.context = "plain"
        images.copying.context = "copying"
        [images.app]
        context = "."
        {keys}
    """)
    project.write("Dockerfile", dockerfile)
    project.write("plain/Dockerfile", "FROM python:3")
    project.write("copying/Dockerfile", "FROM python:3\nONBUILD COPY . /")
    project.write(".gitignore", ".venv")
    project.write(".dockerignore", "docs")
    (project.root / "linked").symlink_to("app.py")
    project.commit()
    picked = []
    for path in ("deps.txt", "conf/a.ini", "app.py", "docs/a.md", ".venv/x", ".dockerignore"):
        project.write(path, "2")
        picked += [path] * len(changed(project))
        project.git("stash", "-qa")
    assert " ".join(picked) == picking


def test_definitions_are_compared_by_meaning(app):
    for old, new, lanes in [
        ("[lanes]", "# a comment\n    [lanes]", ""),
        ('"make"', '"make all"', "full"),
        ('"stable"', '"beta"', "stateful"),
        ("busybox:1", "busybox:2", "copier stateful sidecar part-0 part-1"),
        ("bare =", "renamed =", "renamed"),
    ]:
        app.registry(REGISTRY.replace(old, new))
        assert " ".join(changed(app)) == lanes, new
    app.registry(REGISTRY).rename(app.root / "scenarios/moved.toml")
    assert changed(app) == {}
    app.write("scenarios/settings.toml", "[settings]\nlane-timeout = '1s'")
    assert len(changed(app)) == 8


def test_only_this_branchs_changes_count_and_a_move_counts_at_both_ends(app):
    app.git("checkout", "-q", "main")
    app.write("homes/old/rc", "2")
    app.git("commit", "-qam", "on main")
    app.git("checkout", "-q", "topic")
    app.git("mv", "scripts/go", "seed.sql")
    app.git("commit", "-qm", "on the branch")
    assert list(changed(app)) == ["copier", "sidecar"]


def test_what_is_unknown_is_picked(project):
    project.registry("not a registry")
    project.commit()
    project.registry("""
        [images.made]
        build = "make"
        [lanes]
        host = { run = "true" }
        made = { run = "true", image = "made" }
        prepared = { run = "true", image = "busybox:1", prepare = "make" }
        closed = { run = "true", image = "busybox:1" }
    """)
    assert len(changed(project)) == 4
    project.commit()
    assert list(changed(project)) == ["host", "made", "prepared"]


@pytest.mark.parametrize(("ref", "advice"), [("", "a branch"), ("nowhere", "fetch"), ("--all", "a branch")])
def test_an_unknown_ref_is_an_error(app, ref, advice):
    with pytest.raises(InputError, match=f"git does not know.*{advice}"):
        changed(app, ref)


def test_a_runs_source_covers_tracked_files_of_the_whole_repository(app):
    app.write("plan.json")
    clean = read_source(app.root)
    assert (clean.commit, clean.changes) == (app.git("rev-parse", "HEAD"), None)
    edits = {app.write("../shared/x", text) and read_source(app.root).changes for text in "23"}
    assert len(edits - {None}) == 2


def test_a_change_behind_a_link_counts_and_so_does_a_path_that_matches_nothing(app):
    (app.root / "scripts/linked").symlink_to("../real/x")
    app.git("add", "-A")
    app.git("commit", "-qm", "link")
    app.write("real/x", "2")
    assert list(changed(app, "HEAD")) == ["host", "copier"]
    app.registry('lanes.typo = { run = "true", paths = ["dosc/**"] }')
    app.git("commit", "-qam", "typo")
    assert "matches nothing" in changed(app, "HEAD")["typo"]


@pytest.mark.parametrize(
    "path", ["e2e/app/Dockerfile", "e2e/app.env", "seed/a.sql", "e2e/more/site/x", "README"]
)
def test_what_a_compose_file_reads_picks_its_lane(project, path):
    project.registry('lanes.a = { run = "true", compose = "e2e/compose.yaml", paths = ["scenarios"] }')
    main = "include: [more/compose.yaml]\nservices: { a: { build: app, env_file: app.env, volumes: ['../seed:/s'] } }"
    project.write("e2e/compose.yaml", main)
    project.write("e2e/more/compose.yaml", "services: { b: { build: { context: site } } }")
    project.commit()
    project.write(path)
    assert changed(project) == ({} if path == "README" else {"a": f"{path} changed (compose)"})


@pytest.mark.parametrize(
    ("keys", "picked"),
    [
        ('lanes.a = { extends = "t", copy = ["dist"] }', True),
        ('lanes.a = { extends = "t", copy = ["not-built-yet/*.js"] }', True),
        ('lanes.a = { extends = "t", copy = ["web/*.gen"] }', True),
        ('lanes.a = { extends = "t", copy = [".", "web/*"] }', False),
        ('lanes.a = { extends = "t", mounts = ["./web:/web"] }', True),
        ('lanes.a = { extends = "t", mounts = ["./src:/src"] }', False),
        ('lanes.a = { extends = "t", mounts = ["/opt:/opt"] }', True),
        ('packages.p = { build = "make", inputs = ["web"] }', True),
        ('packages.p = { build = "make", inputs = ["web", "!web/*.gen"] }', False),
        ('packages.p = { build = "make", inputs = ["src"] }', False),
        ('images.p.context = "web"', True),
        ('images.p.context = "tidy"', False),
        ('images.p = { context = "src", build-flags = ["--build-context", "more=dist"] }', True),
        ('images.p = { context = "src", build-flags = ["--build-context=more=../outside"] }', True),
    ],
)
def test_an_input_that_git_does_not_track_counts_as_changed(project, keys, picked):
    user = "" if keys.startswith("lanes") else 'lanes.a = { extends = "t", needs = ["p"] }'
    project.registry(f'templates.t = {{ run = "true", image = "busybox:1" }}\n{keys}\n{user}')
    project.write(".gitignore", "dist\nnot-built-yet\n*.gen\n__pycache__")
    project.write("tidy/.dockerignore", "**/*.gen")
    for path in ("dist/a", "web/a", "web/b.gen", "src/a", "src/__pycache__/a", "tidy/b.gen"):
        project.write(path)
    project.commit()
    assert bool(changed(project)) == picked


def test_an_excluded_file_and_a_supplied_build(app):
    app.registry(REGISTRY.replace('copy = ["scripts"]', 'copy = ["scripts", "!scripts/*.md"]'))
    app.git("commit", "-qam", "exclude")
    app.write("scripts/notes.md")
    location = locate(app.root / "scenarios")
    registry = load(location, {})
    lanes = list(registry.lanes.values())
    assert list(changed_lanes(registry, location, {}, lanes, "HEAD", supplied={"base"})) == [
        "bare",
        "full",
        "sidecar",
    ]


def test_a_runners_configuration_above_a_host_lanes_files_picks_it(project):
    project.registry("""
        lanes.python = { run = "pytest", paths = ["tests"] }
        lanes.script = { run = "jest", paths = ["web"] }
        lanes.boxed = { run = "pytest", image = "python", copy = ["tests"] }
    """)
    for path in ("tests/test_a.py", "web/a.test.ts", "jest.config.js"):
        project.write(path)
    project.commit()
    project.write("conftest.py")
    assert list(changed(project)) == ["python"]
    (project.root / "jest.config.js").unlink()
    assert list(changed(project)) == ["python", "script"]
