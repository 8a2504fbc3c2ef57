"""A CA without a key usage, which Python refuses by default from 3.13 on and `docker` and `kubectl` accept."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest

from dockerlanes.clients.docker.client import Engine
from dockerlanes.clients.kubernetes.api import Api
from dockerlanes.util.errors import DockerlanesError, InputError
from support.engines import make_certificates


class Version(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"ApiVersion": "1.44"}')


@pytest.fixture
def served(tmp_path):
    folder = make_certificates(tmp_path / "certs")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    context.load_verify_locations(folder / "ca.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    with HTTPServer(("127.0.0.1", 0), Version) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, server.server_port
        server.shutdown()


def test_an_engine_is_reached_and_its_name_is_still_checked(served, monkeypatch):
    folder, port = served
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("DOCKER_CERT_PATH", str(folder))
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{port}")
    assert anyio.run(Engine.connect, 30).api.api_version == "1.44"
    monkeypatch.setenv("DOCKER_HOST", f"tcp://localhost:{port}")
    with pytest.raises(DockerlanesError, match="certificate"):
        anyio.run(Engine.connect, 30)
    (folder / "ca.pem").write_text("no certificate")
    with pytest.raises(InputError, match="cannot use Docker's certificates"):
        anyio.run(Engine.connect, 30)


def test_an_older_cluster_is_reached(served, monkeypatch):
    folder, port = served
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
    config = {
        "current-context": "old",
        "contexts": [{"name": "old", "context": {"cluster": "old", "user": "me"}}],
        "clusters": [{"name": "old", "cluster": cluster}],
        "users": [{"name": "me", "user": {"client-certificate": "cert.pem", "client-key": "key.pem"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(folder / "config"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    async def version():
        return await (await Api.connect(None, None, 30)).send("give its version", "GET", "/version")

    assert anyio.run(version) == {"ApiVersion": "1.44"}
