import pytest

from dockerlanes.util import globs, hashing, tree
from dockerlanes.util.errors import SetupError


@pytest.fixture
def root(project):
    for path in (
        "src/a.py",
        "src/a.pyc",
        "src/deep/b.py",
        "dist/app.whl",
        "dist/inner/c",
        "pages/[id].js",
        "made/x",
    ):
        project.write(path, path)
    project.write(".gitignore", "*.pyc\ndist/\n")
    project.write("made/.gitignore", "*\n")
    project.commit()
    project.write(".artifacts/docker-tests/old/summary.json")
    return project.root


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("src", ["src/a.py", "src/deep/b.py"]),
        ("src/**", ["src/a.py", "src/deep/b.py"]),
        ("src/*", ["src/a.py", "src/deep/b.py"]),
        ("src/a.*", ["src/a.py"]),
        ("**/*.py", ["src/a.py", "src/deep/b.py"]),
        ("src/a.pyc", ["src/a.pyc"]),
        ("src/*.pyc", ["src/a.pyc"]),
        ("dist", ["dist/app.whl", "dist/inner/c"]),
        ("dist/*.whl", ["dist/app.whl"]),
        ("dist/inner", ["dist/inner/c"]),
        ("made", ["made/.gitignore", "made/x"]),
        ("pages/[id].js", ["pages/[id].js"]),
        (".", [".gitignore", "pages/[id].js", "src/a.py", "src/deep/b.py"]),
    ],
)
def test_ignored_files_are_left_out_unless_they_are_named(root, pattern, expected):
    assert sorted(path for path, is_folder in tree.unignored(root, [pattern]) if not is_folder) == expected


def test_a_gitignore_that_lists_itself_still_counts(root):
    (root / "src/.gitignore").write_text(".gitignore\ndeep\n")
    (root / "src/deep/.env").touch()
    assert "src/deep/.env" not in dict(tree.unignored(root, ["src"]))


def test_a_path_that_matches_nothing_is_an_error(root):
    with pytest.raises(SetupError, match="nothing"):
        tree.unignored(root, ["src", "scr"])


def test_inputs_include_ignored_files(root):
    assert tree.files(root, ["src/**"]) == ["src/a.py", "src/a.pyc", "src/deep/b.py"]


def test_a_hash_follows_links_and_sees_the_executable_bit(root):
    (root / "via").mkdir()
    (root / "via/link").symlink_to("../src")
    (root / "src/loop").symlink_to("..")
    seen = [hashing.digest(hashing.hashes(root, tree.files(root, ["via/**/*.py"], follow=True)))]
    (root / "src/deep/b.py").write_text("changed")
    seen.append(hashing.digest(hashing.hashes(root, tree.files(root, ["via/**/*.py"], follow=True))))
    (root / "src/deep/b.py").chmod(0o755)
    seen.append(hashing.digest(hashing.hashes(root, tree.files(root, ["via/**/*.py"], follow=True))))
    assert len(set(seen)) == 3


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["src", "!src/deep", "!**/*.pyc"], ["src/a.py"]),
        (["!src/deep/**", "**/*.py"], ["src/a.py"]),
        (["src/*.py", "pages/*", "!pages/[id].js"], ["src/a.py"]),
        (["src/a.py", "src/deep/b.py", "!src/a.py"], ["src/deep/b.py"]),
        (["**/*.py", "!src", "src/deep/*.py"], ["src/deep/b.py"]),
        (["dist/*", "!dist/{inner,other}"], ["dist/app.whl"]),
        (["src/a.*", "!src/a.p{y,yc}"], []),
        (["src/a.py", "!nothing"], ["src/a.py"]),
    ],
)
def test_an_entry_with_an_exclamation_mark_leaves_files_out(root, patterns, expected):
    assert tree.files(root, patterns) == expected
    assert list(filter(globs.matcher(patterns), tree.files(root, ["."]))) == expected
    assert sorted(path for path, is_folder in tree.unignored(root, patterns) if not is_folder) == expected


def test_excluding_every_match_does_not_bring_in_ignored_files(root):
    assert tree.unignored(root, ["src/a.*", "!src/a.py"]) == []
