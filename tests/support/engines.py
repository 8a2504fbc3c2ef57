"""The tests' engine, offered again on loopback: behind an sshd, and behind a TLS proxy."""

import getpass
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.project import docker, until


def program(name):
    if not (path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def engine_socket():
    host = docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
    if not host.startswith("unix://"):
        pytest.skip("the engine is not on a local socket")
    return host.removeprefix("unix://")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def serving(command, log, ready):
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as server:
        try:
            until(lambda: ready in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield
        finally:
            server.terminate()


@contextmanager
def sshd(folder, variables=None):
    """Yields its address, and variables under which ssh has the key. It keeps sshd's default limits.

    Its sessions get `variables`, by default those that lead to the engine.
    """
    port = free_port()
    variables = variables or {
        "DOCKER_HOST": f"unix://{engine_socket()}",
        "PATH": f"{Path(program('docker')).parent}:/usr/bin:/bin",
    }
    assignments = " ".join(f'"{name}={value}"' for name, value in variables.items())
    for key in ("host", "user"):
        subprocess.run([program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM yes\n"
        f"SetEnv {assignments}\n"
    )
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "ssh_config").write_text(
        f"IdentityFile {folder}/user\nIdentitiesOnly yes\nUserKnownHostsFile {folder}/known\nBatchMode yes\n"
        "Host Engine\nHostName 127.0.0.1\n"
    )
    # ssh finds its configuration by the password file, not by HOME.
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {program("ssh")} -F {folder}/ssh_config "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with serving([program("sshd"), "-De", "-f", folder / "sshd_config"], folder / "sshd.log", "listening"):
        yield f"ssh://{getpass.getuser()}@Engine:{port}", {"PATH": f"{folder}/bin:{os.environ['PATH']}"}


def make_certificates(folder):
    """ca.pem, a server's pair, and a client's as cert.pem and key.pem."""
    folder.mkdir()
    new = [
        program("openssl"),
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
    ]
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    for name, key, more in (
        # As in Docker's guide, it has no key usage.
        ("ca", "ca.key", []),
        ("server", "server.key", [*leaf, "-addext", "subjectAltName=IP:127.0.0.1"]),
        ("cert", "key.pem", leaf),
    ):
        files = ["-subj", f"/CN={name}", "-out", f"{name}.pem", "-keyout", key]
        subprocess.run([*new, *files, *more], cwd=folder, check=True, capture_output=True)
    return folder


@contextmanager
def tls_proxy(certificates):
    """Yields its address. It accepts only clients with a certificate."""
    port = free_port()
    keys = f"cert={certificates}/server.pem,key={certificates}/server.key,cafile={certificates}/ca.pem"
    listen = f"OPENSSL-LISTEN:{port},bind=127.0.0.1,fork,backlog=128,verify=1,{keys}"
    command = [program("socat"), "-d", "-d", "-t60", listen, f"UNIX-CONNECT:{engine_socket()}"]
    with serving(command, certificates / "proxy.log", "listening"):
        yield f"tcp://127.0.0.1:{port}"
