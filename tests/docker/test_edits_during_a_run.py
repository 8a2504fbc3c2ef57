"""Container lanes test the files as they were when the run started."""

import pytest


@pytest.mark.parametrize("edit", ["echo true > app/check; echo new > home/rc", "rm -r app home"])
def test_copies_and_homes_are_those_of_the_start_and_a_mount_is_marked(project, busybox, edit):
    project.registry(f"""
        settings = {{ parallelism = 1, order = "declared", fail-fast = false }}
        states.user.home = "home"
        templates.t.image = "{busybox}"
        [lanes]
        edits.run = "{edit}; echo new > data/rows"
        copies = {{ extends = "t", copy = ["app"], state = "user", run = "grep old ~/rc; sh app/check" }}
        mounts = {{ extends = "t", mounts = ["./data:/data"], run = "grep new /data/rows" }}
    """)
    for path, text in (("app/check", "exit 7"), ("home/rc", "old"), ("data/rows", "old")):
        project.write(path, text)
    project.commit()
    project.run("all", code=1)
    lanes = project.lanes()
    assert (lanes["copies"]["status"], lanes["copies"].get("changedFiles")) == (7, None)
    assert "data/rows" in lanes["mounts"]["changedFiles"]
    assert lanes["copies"]["inputs"][f"the image {busybox}"] == lanes["copies"]["image"]
