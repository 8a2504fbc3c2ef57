"""A build is reused only for the inputs that it was made from, which include the scripts that it names."""

import pytest

from dockerlanes.inputs.declared import build_inputs

GIT = "git -c user.name=t -c user.email=t@example.invalid"


def package(project, inputs, own="true"):
    """The scripts in .hooks stand for a user who edits during the build."""
    project.registry(f"""
        [packages.app]
        build = '''echo >> .hooks/builds; . .hooks/before; {own}; cat src/*.txt > "$PACKAGE_OUT/out"; . .hooks/after'''
        inputs = {inputs}
        [lanes.t]
        needs = ["app"]
        reuse = true
        paths = ["scenarios"]
        run = 'cat "$LANE_PACKAGE_APP/out"'
    """)
    for path, text in {".gitignore": ".hooks\n.artifacts\n", "src/a.txt": "old\n", "src/lock": ""}.items():
        project.write(path, text)
    project.commit()
    project.write(".hooks/builds")


def run(project, *flags, before="", after=""):
    """Returns how often the package has been built."""
    project.write(".hooks/before", before)
    project.write(".hooks/after", after)
    project.run("all", *flags)
    return len((project.root / ".hooks/builds").read_text())


@pytest.mark.parametrize(
    ("inputs", "before", "after"),
    [
        (["src"], "echo new > src/b.txt", "echo b > src/b.txt"),
        (["src/a.txt", "src/b.txt"], "mv src/b.txt .hooks", "mv .hooks/b.txt src"),
        (["src"], "echo c > src/c.txt", "rm src/c.txt"),
        (["s*/*.txt"], "echo c > src/c.txt", "rm src/c.txt"),
        (["**/*.txt", "!.hooks"], "echo c > src/c.txt", ""),
    ],
)
def test_a_build_is_not_reused_after_an_edit_that_was_undone(project, inputs, before, after):
    package(project, inputs)
    project.write("src/b.txt", "b\n")
    run(project, "--reuse", before=before, after=after)
    (project.root / "src/c.txt").unlink(missing_ok=True)
    assert run(project, "--reuse") == 2
    assert project.log("t").split()[-2:] == ["old", "b"]
    assert run(project) == 2


def test_a_stash_never_counts_as_the_commands_own_write(project):
    package(project, ["src"])
    project.write("src/b.txt", "b\n")
    for _ in range(2):
        run(project, before=f"{GIT} stash -u", after=f"{GIT} stash pop")
    assert run(project) == 3


def test_a_command_that_rewrites_its_inputs_is_reused_once_that_has_repeated(project):
    package(project, ["src"], own="touch src/lock src/temporary; rm src/temporary")
    assert [run(project) for _ in range(3)] == [1, 2, 2]
    project.write("src/a.txt", "new\n")
    assert [run(project) for _ in range(2)] == [3, 3]
    project.write("src/a.txt", "newer\n")
    assert [run(project, before="touch src/a.txt"), run(project)] == [4, 5]


def test_what_a_command_leaves_beside_its_inputs_does_not_cost_the_pass(project):
    package(project, ["src/**/*.txt"], own="mkdir -p src/dist src/__pycache__")
    assert [run(project, "--reuse") for _ in range(2)] == [1, 1]


def test_an_edited_verify_script_runs_again(project):
    project.registry("""
        packages.app = { build = 'cp src "$PACKAGE_OUT"', inputs = ["src"], verify = "sh scripts/verify.sh" }
        lanes.t = { needs = ["app"], reuse = true, paths = ["src"], run = "true" }
    """)
    project.write("src")
    script = project.write("scripts/verify.sh", "true")
    project.commit()
    project.run("all", "--reuse")
    script.write_text("exit 1")
    for flags in ((), ("--reuse",), ("--changed", "main")):
        project.run("all", *flags, code=1)
    script.unlink()
    project.run("all", "--changed", "main", code=1)


@pytest.mark.parametrize(
    ("verify", "named"),
    [
        ("""'"$PWD"/s/v.sh < data'""", ["data", "s/v.sh"]),
        ("'cd s && sh ./v.sh'", ["s/v.sh"]),
        ("""'sh "s/a b.sh"'""", ["s/a b.sh"]),
        ("['sh', 's/a b.sh']", ["s/a b.sh"]),
        ("'tools/sh s/v.sh s absent /bin/sh | tee -a data; cat data'", ["s/v.sh"]),
    ],
)
def test_the_files_that_a_command_names(project, verify, named):
    project.registry(f'images.app = {{ context = "s", verify = {verify} }}\nlanes.t.run = "true"')
    for path in ("s/v.sh", "s/a b.sh", "data", "tools/sh"):
        project.write(path)
    project.write(".gitignore", "tools")
    project.commit()
    assert dict(build_inputs(project.load(), "app").paths)["verify"] == tuple(named)


@pytest.mark.parametrize(("paths", "ignored"), [("dist", "dist"), (".", "")])
def test_a_build_runs_again_when_what_it_left_for_a_lane_is_another_versions(project, paths, ignored):
    project.registry(f"""
        [packages.app]
        build = 'echo >> builds; mkdir -p dist; cp src/* dist; cp dist/* "$PACKAGE_OUT"'
        inputs = ["src"]
        [lanes.t]
        needs = ["app"]
        paths = ["{paths}"]
        run = "cat dist/app"
    """)
    project.write(".gitignore", f"builds\n{ignored}")
    project.write("dist/app")
    project.commit()
    for version in ("broken", "good", "broken", "broken"):
        project.write("src/app", version)
        project.run("all")
        assert project.log("t").strip() == version
    assert (project.root / "builds").read_text() == "\n" * 3


def test_the_metadata_that_setuptools_writes_is_no_input(project):
    package(project, ["src"], own="mkdir -p src/app.egg-info; echo $$ > src/app.egg-info/PKG-INFO")
    assert [run(project) for _ in range(3)] == [1, 2, 2]
