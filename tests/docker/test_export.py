"""Exports of images that share layers."""

import json
import subprocess
import uuid

from support import images
from support.project import docker

MEGABYTE = 1 << 20


def has_image(image_id):
    return not subprocess.run(
        ["docker", "image", "inspect", image_id], capture_output=True, check=False
    ).returncode


def test_shared_layers_are_stored_once_and_only_needed_images_are_loaded(project, tmp_path):
    project.write(
        "image/Dockerfile",
        f"""
        FROM {images.busybox()}
        RUN head -c {20 * MEGABYTE} /dev/urandom >/big-{uuid.uuid4()}
        ARG KIND
        RUN echo $KIND >/kind
        """,
    )
    project.registry("""
        [settings]
        build-parallelism = 1
        [images.app]
        matrix.kind = ["a", "b", "c"]
        context = "image"
        args.KIND = "{{kind}}"
        [lanes.use]
        matrix.kind = ["a", "b", "c"]
        image = "app-{{kind}}"
        run = 'test "$(cat /kind)" = "$MATRIX_KIND" && test -s /big-*'
    """)
    built = tmp_path / "built"
    shown = project.run("build", "--export", built).err
    assert "Saving app-a, app-b, app-c" in shown
    assert "with the builds" in shown.splitlines()[-1]
    assert 20 * MEGABYTE < sum(file.stat().st_size for file in built.iterdir()) < 35 * MEGABYTE
    ids = [each["id"] for each in json.loads((built / "receipt.json").read_text())["images"].values()]

    docker("rmi", *project.image_tags())
    project.run("run", "use-b", "--import", built)
    assert list(map(has_image, ids)) == [False, True, False]
    project.run("all", "--import", built)


def test_an_image_whose_history_holds_its_secret_is_not_exported(project, busybox, tmp_path):
    project.write("image/Dockerfile", f"FROM {busybox}\nARG TOKEN\nRUN true\n")
    project.registry("""
        images.app = { context = "image", secrets = ["TOKEN"], build-flags = ["--build-arg=TOKEN"] }
        lanes.use = { image = "app", run = "true" }
    """)
    refused = project.run("build", "--export", tmp_path / "built", env={"TOKEN": uuid.uuid4().hex}, code=2)
    assert "the history of the image app holds a secret" in refused.err
    assert not list((tmp_path / "built").iterdir())
