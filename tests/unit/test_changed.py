import pytest

from dockerlanes.errors import InputError
from dockerlanes.planning.changes import changed_lanes
from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.store.source import read_source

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
    return changed_lanes(registry, location, {}, list(registry.lanes.values()), ref)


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


@pytest.mark.parametrize("ref", ["", "nowhere", "--all"])
def test_an_unknown_ref_is_an_error(app, ref):
    with pytest.raises(InputError, match="git does not know"):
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
