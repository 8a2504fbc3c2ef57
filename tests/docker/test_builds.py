import os
import uuid

import pytest

from support.project import docker


@pytest.fixture
def app(project, busybox):
    """A package, an image that holds it on top of another, and a lane that prints what it finds."""
    project.write("src/version", "1")
    project.write("images/bare/Dockerfile", f"FROM {busybox}\nLABEL test={uuid.uuid4()}\nCOPY marker /\n")
    project.write("images/bare/marker", "a")
    project.write("images/full/Dockerfile", "ARG BARE_IMAGE\nFROM $BARE_IMAGE\nCOPY packages/app/ /app/\n")
    project.write("images/full/.dockerignore", "*\n")
    project.registry("""
        [packages.app]
        build = 'echo built >> builds; cp src/version "$PACKAGE_OUT"'
        inputs = ["src/**"]
        verify = 'grep -q "[0-9]" "$PACKAGE_OUT/version"'
        [images.bare]
        context = "images/bare"
        [images.full]
        context = "images/full"
        needs = ["bare", "app"]
        [lanes.show]
        image = "full"
        run = "cat /marker /app/version"
    """)
    return project


def test_every_change_reaches_the_next_run_and_nothing_else_is_rebuilt(app):
    app.run("all")
    first = app.summary()["images"]
    assert (app.log("show"), app.lanes()["show"]["image"]) == ("a1", first["full"])
    app.run("all")
    assert app.summary()["images"] == first
    assert (app.root / "builds").read_text() == "built\n"
    # Neither its size nor its time tells that it changed.
    before = (app.root / "src/version").stat()
    os.utime(app.write("src/version", "2"), ns=(before.st_atime_ns, before.st_mtime_ns))
    app.write("images/bare/marker", "b")
    app.run("all")
    assert app.log("show") == "b2"


def test_a_package_that_fails_verify_is_never_reused(app):
    app.write("src/version", "broken")
    for _ in range(2):
        app.run("all", code=1)
        assert app.summary()["notRun"] == [{"name": "show", "reason": "package:app: verify failed: exit 1"}]
    assert (app.root / "builds").read_text() == "built\nbuilt\n"


def test_repeated_changes_do_not_pile_up_images(app):
    for version in range(5):
        app.write("src/version", str(version))
        app.run("all")
    assert len([tag for tag in app.image_tags() if "/full:" in tag]) == 3


def test_no_build_uses_the_last_build_and_never_makes_one(app, busybox):
    app.run("all", "--no-build", code=1)
    assert not (app.root / "builds").exists()
    app.run("all")
    app.write("src/version", "2")
    app.run("all", "--no-build")
    assert app.log("show") == "a1"
    assert f"--image full={busybox}" in app.run("all", "--image", f"full={busybox}", code=1).err
    app.run("all", "--no-build")
    assert app.log("show") == "a1"


def test_prebuilt_packages_and_images_replace_builds(app, busybox):
    app.run("all", "--package", f"app={app.write('elsewhere/version', '9')}")
    assert app.log("show") == "a9"
    app.run("all", "--image", f"full={busybox}", code=1)
    assert [phase["name"] for phase in app.summary()["phases"]] == ["preflight", "image:full"]
    assert not (app.root / "builds").exists()


def test_a_failed_build_stops_only_its_own_lanes(project, busybox):
    project.write("bad/Dockerfile", f"FROM {busybox}\nRUN echo the cause && false\n")
    project.registry("""
        images.bad.context = "bad"
        lanes.inside = { image = "bad", run = "true" }
        lanes.outside = { run = "true" }
    """)
    result = project.run("all", "--no-fail-fast", code=1)
    assert project.outcomes() == {"inside": "not-run", "outside": "passed"}
    assert "the cause" in result.err


def test_an_image_command_is_reused_until_its_inputs_change(project, busybox):
    project.write("make.sh", f'echo made >> builds; docker tag {busybox} "$IMAGE_TAG"')
    project.registry("""
        images.base = { build = "bash make.sh", inputs = ["make.sh"] }
        lanes.a = { needs = ["base"], run = 'docker image inspect "$LANE_IMAGE_BASE"' }
    """)
    project.run("all")
    project.run("all")
    assert (project.root / "builds").read_text() == "made\n"
    project.write("make.sh", "true")
    project.run("all", code=1)
    assert "left no image" in project.summary()["notRun"][0]["reason"]


def test_results_in_the_context_do_not_change_the_image(project, busybox):
    project.write("Dockerfile", f"FROM {busybox}\nLABEL test={uuid.uuid4()}\nCOPY . /src\n")
    project.write("node_modules/big")
    project.write(".dockerignore", "node_modules\n")
    project.registry('images.app.context = "."\nlanes.a = { image = "app", run = "ls -A /src" }')
    project.run("all")
    first = project.summary()["images"]
    project.run("all", "--log-dir", "logs/here")
    assert project.summary()["images"] == first
    assert project.log("a").split() == [".dockerignore", "Dockerfile", "scenarios"]


def test_run_mount_builds(project, busybox, tmp_path):
    env = {}
    if plugin := os.environ.get("DOCKERLANES_TEST_BUILDX"):
        (tmp_path / "config/cli-plugins").mkdir(parents=True)
        (tmp_path / "config/cli-plugins/docker-buildx").symlink_to(plugin)
        env["DOCKER_CONFIG"] = str(tmp_path / "config")
    elif "buildx" not in docker("--help"):
        pytest.skip("this docker has no buildx")
    project.write(
        "base/Dockerfile", f"FROM {busybox}\nRUN --mount=type=tmpfs,target=/t echo mounted > /said\n"
    )
    project.write("top/Dockerfile", "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nARG WORD\nRUN echo $WORD >> /said\n")
    project.registry("""
        images.base.context = "base"
        images.top = { context = "top", needs = ["base"], matrix.word = ["one"], args.WORD = "{{word}}" }
        lanes.a = { image = "top-one", run = "cat /said" }
    """)
    project.run("all", env=env)
    assert project.log("a") == "mounted\none\n"


def test_checkouts_that_share_an_engine_run_their_own_images(make_project, busybox):
    checkouts = [make_project(name) for name in ("one", "two")]
    for project in checkouts:
        project.write("app/Dockerfile", f"FROM {busybox}\nENV WHOSE={project.root.name}-{uuid.uuid4()}\n")
        project.registry("""
            images.app.context = "app"
            lanes.wait = { needs = ["app"], run = "echo built; until [ -e ../go ]; do sleep 0.05; done" }
            lanes.show = { image = "app", run = "echo $WHOSE", stage = "final" }
        """)
    processes = [project.start("all") for project in checkouts]
    for project in checkouts:
        project.await_log("wait", "built")
    checkouts[0].write("../go")
    for project, process in zip(checkouts, processes, strict=True):
        project.finish(process)
        assert project.log("show").startswith(project.root.name)


def test_what_a_container_wrote_as_another_user_becomes_the_callers(project, busybox):
    project.registry(f"""
        [packages.app]
        build = '''docker run --rm -v "$PACKAGE_OUT:/out" {busybox} sh -c '
            mkdir -m 700 /out/deep && echo made > /out/deep/file && chmod 600 /out/deep/file && chown -R 4321 /out/*'
        '''
        [lanes.a]
        needs = "app"
        run = 'cat "$LANE_PACKAGE_APP/deep/file"'
    """)
    project.run("all")
    assert project.log("a") == "made\n"
    assert {path.stat().st_uid for path in project.store.glob(".builds/app/**/*")} == {os.getuid()}


def test_a_user_can_write_in_its_workdir(project, busybox):
    project.registry(
        f'lanes.a = {{ image = "{busybox}", user = "app", workdir = "sub", run = "touch made" }}'
    )
    project.run("all")
    assert project.outcomes() == {"a": "passed"}
