"""macOS, imitated: no limit to tag processes with, hidden environments, and a host name that changes."""

import hashlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from dockerlanes.backends.host import sessions
from dockerlanes.store import run_lock
from support.project import until

AS_ON_MACOS = """
    import sys, anyio, psutil

    def environ(process):
        if process.pid % 3:
            raise (OSError, SystemError)[process.pid % 3 - 1]
        return {}

    psutil.Process.environ = environ
    platform, sys.platform = sys.platform, "darwin"
    import dockerlanes.backends.host.process_tags
    sys.platform = platform
"""
# A child, an orphan in another group, and a child in another session. Only KILL ends them.
SCRIPT = """
    trap '' TERM
    sleep 600 & echo $! >> pids
    (set -m; sleep 600 & echo $! >> pids)
    python -c 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)' >> pids &
    echo $$ >> pids
    until [ $(wc -l < pids) = 4 ]; do sleep 0.05; done
"""


@pytest.fixture
def mac(project):
    site = project.write("site/sitecustomize.py", AS_ON_MACOS).parent
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), project.env.get("PYTHONPATH")]))
    project.write("spawn.sh", SCRIPT.replace("python", f"{sys.executable} -IS"))
    return project


def alive(project):
    pids = set(map(int, (project.root / "pids").read_text().split()))
    assert len(pids) == 4
    return [
        each
        for each in psutil.process_iter(["status"])
        if each.pid in pids and each.info["status"] != "zombie"
    ]


def test_a_script_that_times_out_is_stopped_with_all_its_children(mac):
    mac.registry("""
        settings.stop-grace = "100ms"
        lanes.slow = { run = ". ./spawn.sh; wait", timeout = "3s" }
    """)
    mac.run("all", code=1)
    assert mac.outcomes() == {"slow": "timed-out"}
    assert not alive(mac)


def test_a_daemon_that_hides_its_environment_ends_with_its_lane(mac):
    daemon = "import os, time; os.fork() and os._exit(0); os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    mac.registry(f"""
        [lanes.a]
        run = '''
        for _ in 1 2 3 4; do env -i {sys.executable} -IS -c '{daemon}' >> pids; done
        until [ $(wc -l < pids) = 4 ]; do sleep 0.05; done
        '''
    """)
    mac.run("all")
    assert not alive(mac)


def test_the_watchdog_stops_them_too(mac):
    mac.registry('lanes.slow.run = ". ./spawn.sh; echo started; wait"')
    scheduler = mac.start("all")
    mac.await_log("slow", "started")
    scheduler.kill()
    scheduler.communicate()
    until(lambda: not alive(mac))
    until(lambda: not list((mac.store / ".live").iterdir()))


def test_a_later_process_with_a_noted_number_is_spared(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as process:
        (note := tmp_path / f"7.{process.pid}.session").touch()
        sessions.recall([tmp_path], long_dead=True)
        assert sessions.tagged({7}) == [process.pid]
        os.utime(note, (0, 0))
        assert sessions.tagged({7}) == []


def test_a_mac_is_the_same_machine_on_every_network(project, monkeypatch):
    ioreg = project.write("ioreg", """#!/bin/sh\necho '  | "IOPlatformUUID" = "0A1B-2C3D"'\n""", 0o755)
    monkeypatch.setattr(run_lock, "_IOREG", str(ioreg))

    def identity(platform, name):
        with monkeypatch.context() as patch:
            patch.setattr(socket, "gethostname", lambda: name)
            patch.setattr(sys, "platform", platform)
            return run_lock.machine.__wrapped__()

    assert identity("darwin", "ada.local") == identity("darwin", "dhcp-7.example.com")
    # Stored images, caches and runs on Linux carry this one.
    machine_id = "".join(file.read_text().strip() for file in Path("/etc").glob("machine-id"))
    assert identity("linux", "ada") == hashlib.sha256(f"ada {machine_id}".encode()).hexdigest()[:12]
