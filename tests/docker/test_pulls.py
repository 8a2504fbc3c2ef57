import json
import os
import shutil
import socket
import subprocess
import uuid

import pytest

from support.project import docker, docker_images, until


@pytest.fixture
def publish(tmp_path, busybox):
    """Pushes a new image under one reference to a registry on loopback, and leaves the engine's tag as it was."""
    if not shutil.which("docker-registry"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("docker-registry is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = tmp_path / "registry.yml"
    storage = {"filesystem": {"rootdirectory": str(tmp_path / "blobs")}}
    config.write_text(
        json.dumps({"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}})
    )
    reference, made = f"127.0.0.1:{port}/app:latest", []

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    def publish(version):
        # The containerd store drops an image whose only tag is built again.
        if before := docker_images("-q", reference):
            made.append(f"{reference}-{before}")
            docker("tag", before, made[-1])
        dockerfile = f"FROM {busybox}\nENV VERSION={version} UNIQUE={uuid.uuid4()}\n"
        built = subprocess.run(
            ["docker", "build", "-qt", reference, "-"],
            input=dockerfile,
            text=True,
            capture_output=True,
            check=True,
        )
        made.append(built.stdout.strip())
        docker("push", reference)
        docker(*(("tag", before, reference) if before else ("rmi", reference)))
        return reference

    with subprocess.Popen(
        ["docker-registry", "serve", config], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as server:
        until(listening)
        yield publish
        server.terminate()
    subprocess.run(["docker", "rmi", "-f", reference, *made], capture_output=True, check=False)


def test_references_and_base_images_are_pulled_when_missing_or_always(publish, project):
    reference = publish(1)
    project.write("app/Dockerfile", f"ARG BASE={reference}\nFROM $BASE AS first\nFROM first\n")
    project.registry(f"""
        images.app.context = "app"
        lanes.direct = {{ image = "{reference}", run = "echo $VERSION", split = 2 }}
        lanes.derived = {{ image = "app", run = "echo $VERSION" }}
    """)
    assert f"done      pull:{reference}" in project.run("run", "direct").err
    publish(2)
    assert "pull:" not in project.run("all").err
    assert (project.log("direct-0"), project.log("derived")) == ("1\n", "1\n")
    project.run("all", "--pull", "always")
    assert (project.log("direct-0"), project.log("derived")) == ("2\n", "2\n")
    assert sum(log.read_text().count("Pulling from") for log in project.folder().glob("_*.log")) == 1


def test_a_pass_is_reused_without_a_pull_until_the_reference_moves_in_its_registry(publish, project):
    reference = publish(1)
    project.registry(f'lanes.direct = {{ image = "{reference}", run = "echo $VERSION" }}')
    project.run("all", "--reuse")
    docker("rmi", reference)
    project.run("all", "--reuse")
    assert "reused" in project.lanes()["direct"]
    assert not docker_images("-q", reference)
    docker("pull", reference)
    publish(2)
    project.run("all", "--reuse", "--pull", "always")
    assert project.log("direct") == "2\n"


def test_a_reference_that_cannot_be_pulled_leaves_its_lanes_not_run(publish, project):
    absent = publish(1).replace(":latest", ":absent")
    project.registry(f'lanes.a = {{ image = "{absent}", run = "true" }}')
    assert "not found" in project.run("all", code=1).err
    assert project.outcomes() == {"a": "not-run"}
