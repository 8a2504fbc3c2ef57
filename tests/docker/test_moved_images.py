"""A tag that has moved to another image is a change, also where it names a base."""

import os
import signal

import pytest

from support.project import docker
from support.watching import Watch


@pytest.fixture
def tag(busybox):
    name = f"dockerlanes-test-{os.urandom(4).hex()}:1"
    docker("tag", busybox, name)
    yield name
    docker("rmi", name)


def move(tag, busybox):
    container = docker("create", busybox, "true")
    try:
        docker("commit", "--change", "ENV MOVED=yes", container, tag)
    finally:
        docker("rm", container)


def picked(project):
    return sorted(lane["name"] for lane in project.run("plan", "--changed", "HEAD", "--json").json["lanes"])


def test_a_lane_is_picked_until_it_has_passed_on_the_image_that_its_tag_now_means(project, tag, busybox):
    project.registry(f"""
        lanes.moves = {{ image = "{tag}", network = "none", run = 'test -z "$BREAK"', optional-env = ["BREAK"] }}
        images.app.context = "app"
        lanes.on-top = {{ image = "app", network = "none", run = "true" }}
        lanes.stays = {{ image = "{busybox}", network = "none", run = "true" }}
    """)
    project.write("app/Dockerfile", f"FROM {tag}\nLABEL on=top\n")
    project.commit()
    project.run("all")
    assert picked(project) == []
    move(tag, busybox)
    assert picked(project) == ["moves", "on-top"]
    project.run("all", "--changed", "HEAD", "--no-fail-fast", env={"BREAK": "1"}, code=1)
    assert picked(project) == ["moves"]
    project.run("all", "--changed", "HEAD")
    assert picked(project) == []


def test_a_build_command_runs_again_on_a_moved_base(project, tag, busybox):
    project.registry("""
        images.app = { build = 'echo made >> builds; docker build -t "$IMAGE_TAG" app', inputs = ["app"] }
        lanes.a = { image = "app", network = "none", run = 'test -z "$MOVED"' }
    """)
    project.write("app/Dockerfile", f"FROM {tag}\nLABEL on=command\n")
    project.write(".gitignore", "builds\n")
    project.commit()
    project.run("all", "--reuse")
    project.run("all")
    assert ((project.root / "builds").read_text(), picked(project)) == ("made\n", [])
    move(tag, busybox)
    assert picked(project) == ["a"]
    project.run("all", "--reuse", code=1)
    assert project.outcomes() == {"a": "failed"}


@pytest.mark.parametrize(
    "image", ['lanes.a.image = "{}"', 'lanes.a.image = "app"\nimages.app.context = "app"']
)
def test_watch_drops_an_attempt_that_was_ready_on_the_old_image(project, tag, busybox, image):
    project.registry(f"""
        {image.format(tag)}
        lanes.a.network = "none"
        lanes.a.copy = ["input"]
        lanes.a.run = "echo =$(cat input)$MOVED"
    """)
    project.write("app/Dockerfile", f"FROM {tag}\nLABEL on=watch\n")
    project.write("input", "1")
    watch = Watch(project, "a")
    assert watch.round() == {"a": "passed 1"}
    watch.shows("Ready for the next save")
    move(tag, busybox)
    project.write("input", "2")
    assert watch.round() == {"a": "passed 2yes"}
    watch.end(signal.SIGINT, 130)
