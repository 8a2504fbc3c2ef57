"""A snapshot that was made while an input was changed and changed back serves only its own run."""

import pytest

from support.compose import needs_compose

# It stands for a user who adds a file and takes it away again.
FILL = "touch /db/extra; rm /db/extra"


@pytest.mark.parametrize("compose", [False, pytest.param(True, marks=needs_compose)])
def test_a_snapshot_is_not_kept_after_an_undone_edit(project, busybox, compose):
    keys = f'image: "{busybox}", init: true, network_mode: none'
    project.write(
        "compose.yaml",
        f"""
        services:
          app: {{ {keys}, command: sleep 600 }}
          fill: {{ {keys}, volumes: ["./db:/db"], command: [sh, -c, "{FILL}"] }}
        """,
    )
    stack = 'compose = "compose.yaml"\ncompose-one-shot = ["fill"]'
    services = f"""
        image = "{busybox}"
        services.app = {{ image = "{busybox}", init = true, command = ["sleep", "600"] }}
        [lanes.t.services.fill]
        image = "{busybox}"
        one-shot = true
        mounts = ["./db:/db"]
        command = ["sh", "-c", "{FILL}"]
    """
    project.registry(f'[lanes.t]\nsnapshot = true\nrun = "true"\n{stack if compose else services}')
    project.write("db/schema")
    project.run("all")
    assert any("db was written meanwhile" in log.read_text() for log in project.folder().rglob("*.log"))
    assert not list(project.store.glob(".builds/snapshot@*/generations.json"))
