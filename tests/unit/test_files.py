import os
import subprocess
from types import SimpleNamespace

import pytest

from dockerlanes.backends import artifacts, file_lists, pipelines
from dockerlanes.execution.report_locks import may_overlap
from dockerlanes.registry.lanes import Lane
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.util import links, tree
from dockerlanes.util.errors import InputError


@pytest.mark.parametrize(
    "script",
    [
        "false | tee out",
        "a |\n b",
        'x="$(a | b)"',
        'x="$(grep "y" f | b)"',
        "x=`a|b`",
        "a # it's\nb | c # that's",
        "cat <<EOF | sh\ntext\nEOF",
        "case $x in a|b) c | d;; esac",
        "echo ${#x} $# | cat",
    ],
)
def test_a_pipeline_is_found(script):
    assert pipelines.has_pipeline(script)


@pytest.mark.parametrize(
    "script",
    [
        "a || b",
        "grep -E 'a|b' f",
        'grep -E "a|b" f',
        'echo "$(date) | done"',
        r"echo a\|b",
        "a # b | c",
        "a >| f",
        "cat <<'EOF'\na | b\nEOF\ntrue",
        "case $x in\n a|b) c;;\n (d | e) f;;\nesac",
    ],
)
def test_other_bars_are_no_pipeline(script):
    assert not pipelines.has_pipeline(script)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("/r/out/a.xml", "/r/out/b.xml", False),
        ("/r/out/a.xml", "/r/out", True),
        ("/r/out/a.xml", "/r/*/*.xml", True),
        ("/r/out/*.xml", "/r/out/*.png", False),
        ("/r/out/a-*.xml", "/r/out/b-*.xml", False),
        ("/r/**/*.xml", "/r/x/y/z.xml", True),
        ("/r/**/*.xml", "/r/x/*.png", False),
        ("/r/**/*.xml", "/r/x", True),
        ("/r/{a/b,c}/j.xml", "/r/c/j.xml", True),
    ],
)
def test_globs_overlap(first, second, expected):
    assert may_overlap(first, second) == may_overlap(second, first) == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"run": "pytest $LANE_FILES"},
        {"prepare": ["sh", "-c", "ls ${LANE_FILES}"]},
        {"env": {"A": "${LANE_FILES}"}},
    ],
)
def test_lane_files_is_refused_where_it_cannot_hold_the_files(keys):
    def check(keys, count):
        lane = Lane.model_validate({"name": "big", "family": "big", "run": "cat $LANE_FILES_LIST"} | keys)
        file_lists.check_file_lists(
            SimpleNamespace(env_of=lambda lane: lane.env, root=None), [lane], {"big": ["x" * 99] * count}
        )

    check(keys, 1000)
    check({}, 2000)
    with pytest.raises(InputError, match=r"big.*LANE_FILES_LIST.*split"):
        check(keys, 2000)


def test_lane_files_always_fits_a_process_and_is_never_empty():
    for size in range(131050, 131075):
        value = file_lists.variable(["x" * size])
        assert value
        subprocess.run(["/usr/bin/true"], env={"LANE_FILES": value}, check=True)


def test_copy_brings_what_its_links_lead_to_in_the_project(project):
    for path in ("tests/t", "shared/data/a", "more/b", "v2/c", "unrelated"):
        project.write(path)
    targets = {
        "tests/data": "../shared/data",
        "shared/data/b": "../../more/b",
        "latest": "v2",
        "tests/c": "../latest/c",
        "tests/up": "..",
        "tests/out": "../..",
        "tests/absolute": project.root / "unrelated",
        "tests/broken": "../nothing",
    }
    for link, target in targets.items():
        (project.root / link).symlink_to(target)
    found = links.with_link_targets(project.root, tree.unignored(project.root, ["tests"]))
    outside = {path for path, is_folder in found if not is_folder and not path.startswith("tests/")}
    assert outside == {"shared/data/a", "shared/data/b", "more/b", "latest", "v2/c"}


def test_a_home_with_links_in_a_circle_is_finite(project):
    home = project.write("home/keep").parent
    other = project.write("other/file").parent
    (home / "other").symlink_to("../other")
    (other / "back").symlink_to("../home")
    (home / "root").symlink_to("..")
    assert [place for place, _ in links.home_entries(home)] == [
        "keep",
        "other",
        "other/back",
        "other/file",
        "root",
    ]


def test_shut_artifacts_are_opened_but_no_file_of_the_users(project):
    users = project.write("users/file", "x", mode=0o200)
    source = project.write("source/locked/inner/f", "x").parents[2]
    project.write("source/report.txt", "x", mode=0o200)
    os.link(users, source / "hard")
    (source / "soft").symlink_to(users.parent)
    users.parent.chmod(0o500)
    for folder in ("locked/inner", "locked", "."):
        (source / folder).chmod(0)
    artifacts.deliver(source, project.root / "target", Masker(), lambda _: None)
    assert {"locked/inner/f", "report.txt"} <= set(tree.files(project.root / "target", ["."]))
    assert (source / "locked").stat().st_mode & 0o700 == 0o700
    assert [path.stat().st_mode & 0o777 for path in (users, users.parent)] == [0o200, 0o500]
