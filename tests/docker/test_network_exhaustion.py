"""These use up the address pools of the whole engine."""

import secrets
import subprocess
from contextlib import contextmanager

import pytest

from support.compose import needs_compose
from support.project import docker

pytestmark = pytest.mark.alone


@contextmanager
def all_networks_taken():
    names = []
    try:
        while len(names) < 64:
            name = f"dockerlanes-test-{secrets.token_hex(4)}"
            if subprocess.run(
                ["docker", "network", "create", name], capture_output=True, check=False
            ).returncode:
                break
            names.append(name)
        else:
            pytest.skip("this engine has more than Docker's default pools")
        yield names
    finally:
        docker("network", "rm", *names)


def test_sixty_service_lanes_at_once_all_pass(project, busybox):
    project.registry(f"""
        [lanes.a]
        split = 60
        image = "{busybox}"
        run = "wget -qO /dev/null web/passwd"
        services.web = {{ image = "{busybox}", command = "httpd -f -h /etc", ready.port = 80 }}
    """)
    project.run("all", "-j", 60, "--limit", "service=60")
    assert list(project.outcomes().values()) == ["passed"] * 60
    assert "waiting for a free network" in (project.folder() / "events.jsonl").read_text()


@needs_compose
def test_a_wait_is_an_error_only_when_the_run_can_free_no_network(project, busybox):
    project.write(
        "compose.yaml",
        f"services: {{app: {{image: {busybox}, command: sleep 300, networks: [a, b]}}}}\nnetworks: {{a: , b: }}",
    )
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        run = "true"
        services.web = {{ image = "{busybox}", command = "sleep 300" }}
        [lanes]
        own = {{ extends = "t" }}
        shared = {{ extends = "t", network = "shared" }}
        stack = {{ compose = "compose.yaml", run = "docker compose exec app true", split = 2 }}
        greedy = {{ extends = "t", compose = "compose.yaml", split = 2, manual = true }}
    """)
    with all_networks_taken() as names:
        project.run("all", code=1)
        assert project.outcomes() == {
            "shared": "passed",
            **dict.fromkeys(["own", "stack-0", "stack-1"], "error"),
        }
        for name in ("own", "stack-0"):
            assert "holds none that it could free" in project.lanes()[name]["reason"]

        docker("network", "rm", names.pop(), names.pop())
        project.run("all")
        # Each holds one network and waits for two more.
        project.run("run", "greedy", code=1)
        assert set(project.outcomes().values()) == {"error"}
