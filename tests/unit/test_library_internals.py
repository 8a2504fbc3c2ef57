"""The private parts of libraries that we use still exist, and still do what we rely on."""

import inspect
import json
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import closing

import docker.errors
import pytest

import docker
from dockerlanes.clients import internals


@pytest.fixture
def api(tmp_path, monkeypatch):
    config = {"proxies": {"default": {"httpProxy": "http://proxy.test"}}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    # The path of a socket must be short.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        docker.APIClient(f"unix://{folder}/engine", version="1.41") as client,
    ):
        monkeypatch.chdir(folder)
        client.trust_env = False
        yield client


def answered(api, answer):
    def serve():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(answer)

    with socket.socket(socket.AF_UNIX) as server:
        server.bind("engine")
        server.listen()
        threading.Thread(target=serve, daemon=True).start()
        return internals.docker_request(api, "POST", "/attach")


def test_the_docker_clients_settings_can_be_reached(api):
    internals.set_docker_api_version(api, "1.50")
    assert internals.docker_url(api, "/info").endswith("/v1.50/info")
    assert internals.docker_proxy_variables(api)["http_proxy"] == "http://proxy.test"
    internals.use_one_docker_pool(api)
    adapter = api.adapters["http+docker://"]
    assert adapter.get_connection("/a") is adapter.get_connection("/b")


def test_a_hijacked_response_keeps_what_came_with_its_headers(api):
    with closing(answered(api, b"HTTP/1.1 200 OK\r\n\r\nearly output")) as response:
        file, stream = internals.hijack(response)
        assert file.read1(100) == b"early output"
        assert isinstance(stream, socket.socket)


def test_a_refused_docker_request_raises(api):
    with pytest.raises(docker.errors.NotFound):
        answered(api, b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")


def test_a_kubeconfig_gives_a_context_and_a_connection_pool(tmp_path):
    client = pytest.importorskip("kubernetes.client")
    from kubernetes.stream.ws_client import create_websocket

    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "c", "user": "u", "namespace": "lanes"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://cluster.test"}}],
        "users": [{"name": "u", "user": {"token": "made-up"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    configuration = client.Configuration()
    chosen = internals.load_kubeconfig(configuration, str(tmp_path / "config"), None)
    assert (chosen["name"], chosen["context"]["namespace"]) == ("test", "lanes")
    assert configuration.host == "https://cluster.test"
    assert callable(internals.kubernetes_pool(configuration).request)
    assert list(inspect.signature(create_websocket).parameters)[:3] == ["configuration", "url", "headers"]


def test_neither_the_internals_nor_the_supervisor_load_a_client_library():
    script = "import sys, dockerlanes.clients.internals, dockerlanes.services.supervisor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"docker", "kubernetes", "urllib3"} & set(loaded)
