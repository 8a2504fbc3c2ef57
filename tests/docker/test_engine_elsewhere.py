"""An engine with another loopback and another TMPDIR, as with Docker-in-Docker and Colima."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.proxy import Proxy

SCRIPT = Path(__file__).parents[2] / "scripts/engine.sh"


def outside(how, busybox):
    """Return the variables of a client outside the second engine's namespaces."""
    if not (folder := os.environ.get("DOCKERLANES_TEST_ENGINE")):
        pytest.skip("needs the second engine: see scripts/engine.sh")
    dump = [sys.executable, "-ISc", "import json, os; print(json.dumps(dict(os.environ)))"]
    env = json.loads(subprocess.check_output([SCRIPT, how, folder, *dump]))
    if env["DOCKERLANES_TEST_ENGINE_ADDRESS"] in subprocess.check_output(["ip", "-o", "address"], text=True):
        pytest.skip("the tests run on the second engine's own machine")
    if subprocess.run(["docker", "inspect", busybox], env=env, capture_output=True, check=False).returncode:
        image = subprocess.check_output(["docker", "save", busybox])
        subprocess.run(["docker", "load"], input=image, env=env, capture_output=True, check=True)
    return env


@pytest.fixture
def elsewhere(project, busybox, monkeypatch):
    """Moves the project, and the check for what it leaves, to the second engine."""

    def move(how):
        for name, value in outside(how, busybox).items():
            if name.startswith("DOCKER_") or name in ("PATH", "TMPDIR"):
                project.env[name] = value
                monkeypatch.setenv(name, value)

    yield move
    project.close(used_docker=True)


def mounting(project, busybox):
    project.write("tests/one.txt")
    project.write("home/.greeting", "from the home\n")
    project.registry(f"""
        packages.app.build = 'echo from the package > "$PACKAGE_OUT/file"'
        states.used.home = "home"
        [lanes.a]
        needs = ["app"]
        state = "used"
        files = ["tests/*.txt"]
        run = '''
        echo "$HOME" > where
        docker run --rm -v "$LANE_PACKAGE_APP:/app" -v "$HOME:/h" -v "$LANE_FILES_LIST:/list" \\
            -v "$LANE_ARTIFACTS:/out" {busybox} sh -c 'cat /app/file /h/.greeting /list > /out/seen'
        docker run --rm -v "${{DOCKER_HOST#unix://}}:/docker.sock" {busybox} test -S /docker.sock
        '''
    """)


def test_gitlab_with_docker_in_docker(project, busybox, elsewhere):
    elsewhere("run-tls")
    mounting(project, busybox)
    project.write(
        "compose.yaml",
        f"""
        services:
          web: {{image: "{busybox}", command: "httpd -f -h /etc", ports: ["127.0.0.1::80"]}}
          open: {{image: "{busybox}", command: "httpd -f -h /etc", ports: ["80"]}}
        """,
    )
    project.write(
        "scenarios/more.toml",
        f"""
        [lanes.stack]
        compose = "compose.yaml"
        run = 'busybox wget -qO- $LANE_SERVICE_WEB_80/passwd $LANE_SERVICE_OPEN_80/passwd'
        [lanes.served]
        run = '''
        docker port $COMPOSE_PROJECT_NAME-web 80; echo $LANE_SERVICE_WEB_80
        busybox wget -qO- $LANE_SERVICE_WEB_80/passwd
        '''
        services.web = {{ image = "{busybox}", command = "httpd -f -h /etc", ready.port = 80, ports = [81] }}
        """,
    )
    project.run("all", env={"CI_PROJECT_DIR": str(project.root)})
    assert project.log("stack").count("root:x") == 2
    published, given, first, _ = project.log("served").splitlines()
    assert (published, first[:5]) == (given, "root:")
    assert (project.artifacts("a") / "seen").read_text() == "from the package\nfrom the home\ntests/one.txt\n"
    assert (project.root / "where").read_text().startswith(f"{project.root}.tmp/")
    assert not list(Path(f"{project.root}.tmp").iterdir())


def test_colima_shares_the_home_but_no_secret_goes_into_the_checkout(project, busybox, elsewhere, tmp_path):
    elsewhere("run-socket")
    mounting(project, busybox)
    project.env = {
        name: value for name, value in project.env.items() if name not in ("RUNNER_TEMP", "CI_PROJECT_DIR")
    }
    project.run("all", env={"HOME": str(tmp_path / "user")})
    assert (project.artifacts("a") / "seen").read_text().startswith("from the package\nfrom the home\n")
    assert not list((tmp_path / "user/.local/state/dockerlanes").iterdir())

    inside = {"HOME": str(project.root / "user")}
    project.run("all", env=inside, code=1)
    assert "the engine cannot see" in project.log("a")
    assert "the engine sees no temporary folder" in project.run("doctor", env=inside, code=None).out


def test_doctor_names_a_mount_that_the_engine_cannot_see(project, busybox, elsewhere):
    elsewhere("run-socket")
    (project.root / "data").symlink_to(hidden := Path(project.env["TMPDIR"], f"data-{os.getpid()}"))
    hidden.mkdir()
    project.registry(f'lanes.a = {{ image = "{busybox}", run = "true", mounts = ["./data:/data"] }}')
    out = project.run("doctor", code=3).out
    hidden.rmdir()
    assert f"the engine cannot see {hidden}, needed by a" in " ".join(out.split())


def test_doctor_finds_dropped_limits_and_a_buildx_that_compose_refuses(project, busybox):
    project.registry(f'lanes.a = {{ image = "{busybox}", run = "true", cpus = 1 }}')
    versions = "case $1 in buildx) echo github.com/docker/buildx v0.0.0+unknown;; compose) echo 5.0.1;; esac"
    path = f"{project.write('bin/docker', f'#!/bin/sh{os.linesep}{versions}', 0o755).parent}:{os.environ['PATH']}"
    with Proxy() as proxy:
        proxy.rewrite("/info", lambda answer, _: answer | {"MemoryLimit": False, "CpuCfsQuota": False})
        out = " ".join(project.run("doctor", env=proxy.env | {"PATH": path}, code=3).out.split())
    assert "PROBLEM engine it cannot enforce `cpus`, needed by a" in out
    assert "warning engine it cannot enforce `memory`" in out
    assert "Docker Compose 5.0.1 refuses to build with buildx v0.0.0" in out
