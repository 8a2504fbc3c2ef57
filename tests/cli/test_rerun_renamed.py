"""A rerun that passes after a failing file was renamed leaves nothing to run."""

REGISTRY = """
    [lanes.{}]
    files = ["tests/*.sh"]
    split = 2
    run = 'for file in $LANE_FILES; do . ./$file; done'
"""


def test_a_rerun_that_gives_every_part_only_some_files_is_not_repeated(project):
    for name in "abcd":
        project.write(f"tests/{name}.sh", "false" if name == "b" else "true")
    for lane in ("old", "t"):
        project.registry(REGISTRY.format(lane))
        project.run("all", "--no-fail-fast", code=1)
    (project.root / "tests/b.sh").unlink()
    project.write("tests/e.sh", "true")
    # An edited file may be the renamed one too, so both parts get a file.
    project.write("tests/c.sh", "true edited")
    assert project.run("rerun").err.count("tests/b.sh") == 1
    lanes = project.lanes()
    assert sorted(lanes) == ["t-0", "t-1"]
    assert "tests/a.sh" not in [path for lane in lanes.values() for path in lane["files"]]
    assert "Nothing to rerun" in project.run("rerun").err
