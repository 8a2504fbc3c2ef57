"""Where engines differ. Those that cannot run here are imitated by rewriting the answers of the one that does."""

import json
import os
import re
import subprocess
import uuid

import pytest

from support import images
from support.compose import SLEEPER, needs_compose
from support.project import docker, docker_images, until
from support.proxy import Proxy, engine_socket


@pytest.fixture
def proxy(project):
    if not engine_socket():
        pytest.skip("the engine is not on a local socket")
    with Proxy() as proxy:
        project.env |= proxy.env
        yield proxy


@pytest.fixture
def build_image(busybox):
    """Builds Dockerfile lines under a tag of the test's own, and returns that tag."""
    tag = f"dockerlanes-test/own:{uuid.uuid4().hex}"

    def build(lines):
        dockerfile = f"FROM {busybox}\nLABEL test={tag}\n{lines}\n"
        subprocess.run(["docker", "build", "-qt", tag, "-"], input=dockerfile.encode(), check=True)
        return tag

    yield build
    docker("rmi", tag)


def test_a_listing_that_meets_an_image_being_removed_leaves_no_tag_behind(project, proxy, build_image):
    project.registry(f'lanes.a = {{ image = "{build_image("")}", run = "true", network = "none" }}')
    fault = proxy.spoil("error", "GET .*/images/json", status=404, times=2)
    result = project.run("all")
    assert fault.hits == 2
    assert "made-up fault" not in result.out + result.err
    assert not project.image_tags()


def test_a_reference_outlives_a_rebuild_of_its_tag_and_goes_with_the_run(project, busybox, build_image):
    tag = build_image("ENV VERSION=old")
    project.write("new/Dockerfile", f"FROM {busybox}\nENV VERSION=new UNIQUE={uuid.uuid4()}\n")
    project.registry(f"""
        lanes.rebuild.run = "docker build -t {tag} new"
        lanes.after = {{ image = "{tag}", run = "echo $VERSION", stage = "final" }}
    """)
    project.run("all")
    assert project.log("after") == "old\n"
    assert not project.image_tags()
    assert not docker_images("-q", "--filter", f"label=test={tag}")


def test_an_image_without_a_tag_is_still_there_after_a_run_by_its_id(project, busybox):
    project.write("Dockerfile", f"FROM {busybox}\nLABEL test={uuid.uuid4()}\n")
    image = docker("build", "-q", project.root)
    project.registry(f'lanes.a = {{ image = "{image}", run = "true" }}')
    project.run("all")
    assert image in docker("rmi", image)


def test_docker_29_and_an_image_that_was_pulled_for_another_platform(project, proxy, build_image):
    pulled = {"os": "linux", "architecture": docker("version", "--format", "{{.Server.Arch}}")}

    def only_for_another_platform(image, query):
        if "platform" in query:
            assert json.loads(query["platform"]) == pulled
            return image | {"Id": "sha256:" + "0" * 64}
        manifests = [
            {
                "Kind": "image",
                "Available": False,
                "ImageData": {"Platform": pulled | {"architecture": "s390x"}},
            },
            {"Kind": "attestation", "Available": True},
            {"Kind": "image", "Available": True, "ImageData": {"Platform": pulled}},
        ]
        empty = {"Architecture": "", "Os": "", "Config": {"User": "", "Env": None}}
        return image | empty | ({"Manifests": manifests} if "manifests" in query else {})

    proxy.rewrite("/images/.+/json", only_for_another_platform)
    project.registry(f"""
        [lanes.a]
        image = "{build_image("USER app")}"
        run = 'id -un >"$LANE_ARTIFACTS/user"; wget -qO- web:8080'
        services.web = {{ image = "{images.toolless()}", ready.http = "8080/" }}
    """)
    project.run("all")
    assert (project.log("a"), (project.artifacts("a") / "user").read_text()) == ("ok\n", "app\n")


def test_a_rootless_engine_without_cgroups_neither_drops_limits_nor_measures_zero(project, proxy, busybox):
    flags = dict.fromkeys(["MemoryLimit", "SwapLimit", "CpuCfsQuota", "PidsLimit"], False)
    proxy.rewrite("/info", lambda info, _: info | flags | {"CgroupDriver": "none"})
    zeros = {"memory_stats": {"usage": 0}, "cpu_stats": {"cpu_usage": {"total_usage": 0}}}
    proxy.rewrite("/stats", lambda stats, _: stats | zeros)
    project.registry(f"""
        templates.t = {{ image = "{busybox}", network = "none", run = "true" }}
        [lanes]
        memory = {{ extends = "t", memory = "64m" }}
        cpus = {{ extends = "t", cpus = 0.5 }}
        service = {{ extends = "t", services.db = {{ image = "{busybox}", command = "sleep 300", memory = "64m" }} }}
        unlimited = {{ extends = "t", run = "until [ -e /in/go ]; do sleep 0.1; done", mounts = "./in:/in" }}
    """)
    project.write("in/empty")
    run = project.start("all", "--no-fail-fast")
    until(lambda: sum("/stats" in each for each in proxy.requests) > 1)
    project.write("in/go")
    project.finish(run, 1)
    lanes = project.lanes()
    assert project.outcomes() == {"unlimited": "passed"} | dict.fromkeys(
        ["memory", "cpus", "service"], "error"
    )
    assert all(f"cannot enforce `{key}`" in lanes[key]["reason"] for key in ("memory", "cpus"))
    assert not re.search(r'"peak\w+": 0', json.dumps(lanes))


@pytest.fixture
def podman(proxy):
    """Podman's name, and its tags, which always begin with a registry."""

    def in_full(tag):
        return f"docker.io/{tag}" if "/" in tag else f"docker.io/library/{tag}"

    proxy.rewrite("/version", lambda version, _: version | {"Components": [{"Name": "Podman Engine"}]})
    proxy.rewrite("/info", lambda info, _: info | {"Name": os.uname().nodename})
    proxy.rewrite(
        "/images/json",
        lambda found, _: [each | {"RepoTags": [*map(in_full, each["RepoTags"] or ())]} for each in found],
    )
    return proxy


def test_podman_gives_a_script_term_and_kills_a_service_before_removing_it(project, podman, busybox):
    project.write("slow.sh", "trap 'sleep 0.2; echo tidied; exit' TERM; echo up; sleep 300 & wait")
    project.registry(f"""
        [lanes.a]
        image = "{busybox}"
        network = "none"
        copy = "slow.sh"
        run = "grep -w db /etc/hosts; sh slow.sh; echo next"
        services.db = {{ image = "{busybox}", command = "sleep 300" }}
    """)
    run = project.start("all")
    project.await_log("a", "up")
    run.terminate()
    project.finish(run, 143)
    assert "tidied" in project.log("a")
    assert "next" not in project.log("a")
    ending = [each.split()[0] for each in podman.requests if re.search(r"-db(/kill|\?.*force)", each)]
    assert ending[:2] == ["POST", "DELETE"]


def test_podman_builds_without_buildx_and_clean_finds_its_images(project, podman, busybox):
    project.write("app/Dockerfile", f"FROM {busybox}\nLABEL test={uuid.uuid4()}\n")
    project.registry("""
        images.app.context = "app"
        lanes.a = { image = "app", run = "true" }
        lanes.b = { image = "app", run = "true", mounts = "./absent:/in", prepare = "true" }
    """)
    project.run("all", "--no-fail-fast", code=1)
    assert project.lanes()["b"]["reason"].endswith(f"mounts: {project.root}/absent does not exist")
    assert "Successfully built" in project.log("_image-app")
    assert project.image_tags()
    project.run("clean", "--builds", "--all")
    assert not project.image_tags()


@needs_compose
@pytest.mark.parametrize("chosen_by", ["variable", "use"])
def test_builds_use_the_engines_own_builder_whichever_is_selected(project, busybox, tmp_path, chosen_by):
    plugins = tmp_path / "config/cli-plugins"
    plugins.mkdir(parents=True)
    for plugin in json.loads(docker("info", "--format", "{{json .ClientInfo.Plugins}}")):
        (plugins / f"docker-{plugin['Name']}").symlink_to(plugin["Path"])
    if not (plugins / "docker-buildx").exists():
        pytest.skip("this docker has no buildx")
    project.env |= {"DOCKER_CONFIG": str(plugins.parent)}

    def configure(*arguments):
        subprocess.run(["docker", *arguments], env=project.env, check=True)

    # The engine's own builder then has another name than "default".
    configure("context", "create", "near", "--docker", f"host=unix://{engine_socket()}")
    project.env |= {"DOCKER_CONTEXT": "near", "DOCKER_HOST": ""}
    # Nothing listens there, so a build that goes to it fails.
    configure("buildx", "create", "--name=other", "--driver=remote", f"unix://{tmp_path}/absent.sock")
    if chosen_by == "use":
        configure("buildx", "use", "--global", "other")
    else:
        project.env["BUILDX_BUILDER"] = "other"

    project.write("app/Dockerfile", f"FROM {busybox}\nENV UNIQUE={uuid.uuid4()}\n")
    project.write("compose.yaml", f"services:\n  web: {{build: app, {SLEEPER}}}\n")
    project.registry("""
        images.file.context = "app"
        images.command.build = 'docker build -t "$IMAGE_TAG" app'
        images.buildx.build = 'docker buildx build -t "$IMAGE_TAG" app'
        lanes.a = { needs = ["file", "command", "buildx"], compose = "compose.yaml", run = "true" }
    """)
    project.run("all")
    assert project.outcomes() == {"a": "passed"}
