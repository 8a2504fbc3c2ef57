"""`--changed` knows the images that a lane last passed on."""

import os

from support import images
from support.project import docker


def test_a_lane_is_picked_until_it_has_passed_on_the_image_that_its_tag_now_means(project):
    tag, busybox = f"dockerlanes-test-{os.urandom(4).hex()}:1", images.busybox()
    project.registry(f"""
        lanes.moves = {{ image = "{tag}", network = "none", run = 'test -z "$BREAK"', optional-env = ["BREAK"] }}
        images.app.context = "app"
        lanes.on-top = {{ image = "app", network = "none", run = "true" }}
        lanes.stays = {{ image = "{busybox}", network = "none", run = "true" }}
    """)
    project.write("app/Dockerfile", f"FROM {tag}\nLABEL on=top\n")
    project.commit()

    def picked():
        return [lane["name"] for lane in project.run("plan", "--changed", "HEAD", "--json").json["lanes"]]

    docker("tag", busybox, tag)
    container = docker("create", busybox, "true")
    try:
        project.run("all")
        assert picked() == []
        docker("commit", container, tag)
        assert sorted(picked()) == ["moves", "on-top"]
        project.run("all", "--changed", "HEAD", "--no-fail-fast", env={"BREAK": "1"}, code=1)
        assert picked() == ["moves"]
        project.run("all", "--changed", "HEAD")
        assert picked() == []
    finally:
        docker("rm", container)
        docker("rmi", tag)
