"""What a lane copies after a build command or a host lane has written to the checkout."""

import os
from pathlib import Path

import pytest

from dockerlanes.inputs.copies import Copies

REGISTRY = """
    packages.app.build = "true"
    templates.t = { image = "tests", copy = ["src"], run = "true" }
    [lanes]
    gen.run = "true"
    alone.extends = "t"
    after-lane = { extends = "t", needs = ["gen"] }
    after-build = { extends = "t", needs = ["app"] }
"""
FILES = ("edited", "removed", "same-time", "written")


@pytest.mark.parametrize("name", ["after-lane", "after-build"])
@pytest.mark.parametrize("tracked", [True, False])
def test_a_lane_gets_what_a_command_wrote_and_no_later_edit(project, tmp_path, name, tracked):
    project.registry(REGISTRY)
    files = {each: project.write(f"src/{each}", "old") for each in FILES}
    if tracked:
        project.commit()
    registry = project.load()
    copies = Copies(registry, list(registry.lanes.values()))
    (folder := tmp_path / "copies").mkdir()
    copies.take(folder, lambda: None)

    def got(lane):
        entries = copies.entries(registry.lanes[lane], ["src"])
        return {path[4:]: Path(source).read_text() for path, source in entries if path != "src"}

    before = files["same-time"].stat()
    while files["same-time"].stat().st_ctime_ns == before.st_ctime_ns:
        files["same-time"].write_text("new")
    os.utime(files["same-time"], ns=(before.st_atime_ns, before.st_mtime_ns))
    files["written"].write_text("newer")
    files["removed"].unlink()
    project.write("src/added", "new")
    copies.may_be_stale = True
    expected = {"added": "new", "edited": "old", "same-time": "new", "written": "newer"}
    assert got(name) == expected
    files["edited"].write_text("later")
    assert got(name) == expected
    assert got("alone") == dict.fromkeys(FILES, "old")

    # A pass is stored by `path`, and a result records `hash`.
    assert Path(copies.path("src/written")).read_text() == "newer"
    assert len({copies.hash(registry.lanes[each], "src/written") for each in (name, "alone")}) == 2

    copies.refresh([])
    assert got(name) == got("alone") == expected | {"edited": "later"}
