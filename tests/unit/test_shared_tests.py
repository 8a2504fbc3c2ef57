import pytest

from dockerlanes.registry.files import locate
from dockerlanes.selection.by_change import changed_lanes

REGISTRY = """
    [templates.tests]
    image = "busybox:1"
    copy = ["."]
    run = "runner $LANE_FILES"
    [lanes.one]
    extends = "tests"
    files = "one/**"
    split = 2
    [lanes.two]
    extends = "tests"
    files = ["two/test_c.py", "two/c.test.js", "two/c_test.go"]
"""
FILES = ["one/test_a.py", "one/test_b.py", "two/test_c.py", "src/app.py"]
ALL = {"one-0", "one-1", "two"}


def picked(project, changed, files=None, registry=""):
    project.registry(REGISTRY + registry)
    for path, text in (dict.fromkeys(FILES, "") | (files or {})).items():
        project.write(path, text)
    project.commit()
    project.write(changed, "# edited test_a.py")
    loaded = project.load()
    return changed_lanes(loaded, locate(project.root / "scenarios"), {}, list(loaded.lanes.values()), "HEAD")


@pytest.mark.parametrize(
    ("changed", "files", "lanes"),
    [
        ("one/test_a.py", {}, {"one-0"}),
        ("one/test_new.py", {}, {"one-0", "one-1"}),
        ("src/app.py", {}, ALL),
        ("one/test_b.py", {"two/test_c.py": "from one.test_b import x"}, ALL),
        ("one/test_b.py", {"two/test_c.py": "import test_b2, my_test_b\ndef test_b(): ..."}, {"one-1"}),
        ("one/z.test.ts", {"one/z.test.ts": "", "two/c.test.js": "import '../one/z.test'"}, ALL),
        ("one/z.test.ts", {"one/z.test.ts": "", "two/c.test.js": "import '../one/z'; test()"}, {"one-0"}),
        ("one/test_b.py", {"src/CHANGES.md": "Fixed test_b.py"}, {"one-1"}),
        ("one/test_b.py", {"src/list.txt": "one/test_b.py"}, ALL),
        ("one/conftest.py", {"one/conftest.py": ""}, ALL),
        ("one/users.json", {"one/users.json": ""}, ALL),
        ("one/z_test.go", {"one/y_test.go": "", "one/z_test.go": ""}, {"one-0", "one-1"}),
    ],
)
def test_a_test_file_picks_its_owner_unless_others_may_load_it(project, changed, files, lanes):
    assert set(picked(project, changed, files)) == lanes


def test_lanes_that_may_read_it_in_other_ways_are_picked(project):
    others = """
    [images.baked]
    context = "one"
    [lanes]
    lint = { extends = "tests", run = "ruff check" }
    folder = { extends = "tests", files = "two/*", run = "pytest /workspace/one" }
    module = { extends = "tests", files = "two/*", run = "pytest -p one.test_a $LANE_FILES" }
    image = { extends = "tests", files = "two/*", image = "baked" }
    told = { extends = "tests", files = "two/*", paths = "one" }
    sharded = { extends = "tests", files = "one/*.py", split = 2, run = "runner --shard $LANE_SHARD" }
    host = { files = "two/*", paths = ["one", "two"], run = "pytest $LANE_FILES" }
    """
    reasons = picked(project, "one/test_a.py", {"one/Dockerfile": ""}, others)
    assert reasons.keys() - {"one-0", "one-1"} == {
        "lint",
        "folder",
        "module",
        "image",
        "told",
        "sharded-0",
        "sharded-1",
    }
    assert reasons["module"] == "one/test_a.py changed (copy), and the lane's command names it"


@pytest.mark.parametrize(
    ("variable", "is_shared"),
    [
        ('DATABASE_URL = "postgresql://postgres:one@db/postgres"', False),
        ('NODE_ENV = "one"', False),
        ('PGPASSWORD = "one"', False),
        ('TEST_DIR = "one"', True),
        ('PYTEST_ADDOPTS = "--base-url=http://app one"', True),
    ],
)
def test_a_setting_that_is_spelled_like_the_tests_folder_does_not_name_it(project, variable, is_shared):
    assert ("two" in picked(project, "one/test_a.py", registry=f"env.{variable}")) == is_shared


def test_many_edited_files_are_each_judged_by_their_own_name(project):
    for number in range(40):
        project.write(f"one/{number}.test.js")
    picked(project, "one/test_a.py", {"two/c.test.js": "require('../one/7.test')"})
    project.commit()
    loaded, location = project.load(), locate(project.root / "scenarios")
    for numbers, shared in ((range(10, 40), False), (range(40), True)):
        for number in numbers:
            project.write(f"one/{number}.test.js", "1")
        assert ("two" in changed_lanes(loaded, location, {}, [loaded.lanes["two"]], "HEAD")) == shared
