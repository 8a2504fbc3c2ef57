"""What `build --export` refuses to write, and `--import` to take."""

import shutil

import pytest

from dockerlanes.builds.receipt import BuildOrigins


@pytest.fixture
def packaged(project):
    project.registry("""
        [packages.app]
        build = 'cp -r source generated "$PACKAGE_OUT"; [ ! -s source ] || echo "$TOKEN" >"$PACKAGE_OUT/npmrc"'
        inputs = ["source", "generated", "local.conf"]
        secrets = ["TOKEN"]
        [lanes.use]
        needs = "app"
        run = "true"
    """)
    for path, text in {
        ".gitignore": "generated\n*.conf",
        "source": "",
        "generated/code": "one",
        "local.conf": "",
    }.items():
        project.write(path, text)
    project.commit()
    project.env["TOKEN"] = "made-up-91be44c0d2aa"
    return project


def test_an_ignored_input_may_be_absent_but_not_different(packaged, tmp_path):
    packaged.run("build", "--export", tmp_path / "built")
    packaged.run("all", "--import", tmp_path / "built")
    packaged.write("generated/code", "two")
    assert "from other files" in packaged.run("all", "--import", tmp_path / "built", code=2).err
    shutil.rmtree(packaged.root / "generated")
    packaged.run("all", "--import", tmp_path / "built")


def test_of_a_root_context_the_new_files_that_are_copied_count(project):
    project.registry('images.app.context = "."\nlanes.use = { image = "app", run = "true" }')
    project.write("Dockerfile", "FROM scratch\nCOPY tests /tests\n")
    project.write("tests/old")
    project.commit()
    for path, counts in (("downloads/plan.json", False), ("tests/new", True)):
        project.write(path)
        assert bool(BuildOrigins(project.load(), project.root / "built").untracked("app")) == counts


@pytest.mark.parametrize(
    ("flags", "message"), [([], "holds a secret, in npmrc"), (["--no-build"], "another source")]
)
def test_a_secret_or_an_old_build_is_not_exported(packaged, tmp_path, flags, message):
    packaged.run("build")
    packaged.write("source", "edited")
    assert message in packaged.run("build", *flags, "--export", tmp_path / "built", code=2).err
    assert not list((tmp_path / "built").iterdir())


def test_a_tilde_is_the_home_folder(packaged, tmp_path):
    packaged.env["HOME"] = str(tmp_path)
    packaged.write("scenarios/settings.toml", 'settings.timings-file = "~/timings.json"')
    packaged.run("build", "--export=~/built")
    packaged.run("all", "--import=~/built", "--log-dir=~/logs")
    assert {"timings.json", "built", "logs"} <= {each.name for each in tmp_path.iterdir()}
    assert not (packaged.root / "~").exists()
