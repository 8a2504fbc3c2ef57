import uuid
from pathlib import Path

import psutil
import pytest

from support.engines import free_port, make_certificates, sshd, tls_proxy
from support.project import docker, until


@pytest.fixture
def suite(project, busybox):
    """A build, a container lane with much output, and a host lane that uses Docker from a fresh HOME."""
    project.write("image/Dockerfile", f"FROM {busybox}\nLABEL test={uuid.uuid4()}\n")
    project.write("data", "copied\n")
    project.registry("""
        [images.app]
        context = "image"
        [lanes.inside]
        image = "app"
        copy = ["data"]
        run = 'cat data; seq 100000; cp data "$LANE_ARTIFACTS"'
        [lanes.outside]
        needs = ["app"]
        state = "empty"
        run = '''
        docker context inspect --format '{{.Endpoints.docker.Host}}'
        docker create "$LANE_IMAGE_APP" true
        '''
    """)
    return project


def passes_on(suite, host, env):
    suite.run("all", env=env)
    assert suite.log("inside").splitlines() == ["copied", *map(str, range(1, 100001))]
    assert (suite.artifacts("inside") / "data").read_text() == "copied\n"
    assert suite.log("outside").startswith(host)


def tunnels(folder):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if str(folder / "ssh_config") in (each.info["cmdline"] or ())]


def test_tls_from_variables_and_from_the_current_context(suite, tmp_path):
    certificates, config = make_certificates(tmp_path / "certs"), str(tmp_path / "config")
    with tls_proxy(certificates) as host:
        env = {"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(certificates)}
        passes_on(suite, host, env)

        strangers = str(make_certificates(tmp_path / "strangers"))
        assert "certificate" in suite.run("all", env=env | {"DOCKER_CERT_PATH": strangers}, code=3).err

        files = ",".join(f"{name}={certificates}/{name}.pem" for name in ("ca", "cert", "key"))
        docker("--config", config, "context", "create", "far", "--docker", f"host={host},{files}")
        docker("--config", config, "context", "use", "far")
        passes_on(suite, host, {"DOCKER_CONFIG": config, "DOCKER_HOST": ""})
    assert host in suite.run("all", env={"DOCKER_CONFIG": config, "DOCKER_HOST": ""}, code=3).err


def test_an_unknown_context_is_an_error_and_never_the_local_engine(suite):
    result = suite.run("all", env={"DOCKER_CONTEXT": "nowhere", "DOCKER_HOST": ""}, code=2)
    assert "context nowhere does not exist" in result.err
    assert not suite.image_tags()


def test_builds_and_host_lanes_share_the_one_login_of_an_ssh_context(suite, tmp_path):
    config = str(tmp_path / "config")
    with sshd(tmp_path) as (host, env):
        docker("--config", config, "context", "create", "far", "--docker", f"host={host}")
        passes_on(
            suite, "unix://", env | {"DOCKER_CONFIG": config, "DOCKER_CONTEXT": "far", "DOCKER_HOST": ""}
        )
        tunnel = Path(suite.log("outside").splitlines()[0].removeprefix("unix://"))
        assert "dockerlanes-ssh-" in str(tunnel)
        assert not tunnel.parent.exists()
        until(lambda: not tunnels(tmp_path))
        assert (tmp_path / "sshd.log").read_text().count("Accepted publickey") == 1

        closed = f"{host.rpartition(':')[0]}:{free_port()}"
        assert "Connection refused" in suite.run("all", env=env | {"DOCKER_HOST": closed}, code=3).err


def test_thirty_lanes_run_at_once_over_ssh(project, busybox, tmp_path):
    project.registry(f"""
        [lanes.wait]
        image = "{busybox}"
        split = 30
        run = "echo waiting; until [ -e /gate/open ]; do sleep 1; done; echo $LANE_NAME"
        mounts = ["./gate:/gate:ro"]
    """)
    project.write("gate/closed")
    with sshd(tmp_path) as (host, env):
        run = project.start("all", "-j", 30, env=env | {"DOCKER_HOST": host})
        for number in range(30):
            project.await_log(f"wait-{number}", "waiting")
        project.write("gate/open")
        project.finish(run)
    assert all(project.log(f"wait-{number}") == f"waiting\nwait-{number}\n" for number in range(30))


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_stopped_scheduler_leaves_no_tunnel_and_no_container(project, busybox, tmp_path, end):
    project.registry(f'[lanes.long]\nimage = "{busybox}"\nrun = "echo started; sleep 600"')
    with sshd(tmp_path) as (host, env):
        run = project.start("all", env=env | {"DOCKER_HOST": host})
        project.await_log("long", "started")
        (login,) = tunnels(tmp_path)
        folder = Path(next(word for word in login.info["cmdline"] if word.endswith("/control"))).parent
        getattr(run, end)()
        project.finish(run, code=None)
        until(lambda: not project.in_docker() and (project.folder() / "summary.json").exists())
        until(lambda: not tunnels(tmp_path) and not folder.exists())
        logins = (tmp_path / "sshd.log").read_text().count("Accepted publickey")
    # The watchdog logs in for itself.
    assert logins == {"kill": 2, "terminate": 1}[end]
