import subprocess

from support import images
from support.project import docker


def test_limits_mounts_and_what_counts_as_out_of_memory(project, busybox):
    project.write("shared/file", "mounted\n")
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        image = "{busybox}"
        network = "none"
        [lanes]
        # The engine misses a kill in the container's first moments or its last, hence the sleeps.
        hog = {{ extends = "t", memory = "16m", run = "sleep 2; dd </dev/zero bs=200M count=1 || (sleep 2; exit 137)" }}
        plain-137 = {{ extends = "t", memory = "64m", run = "exit 137" }}
        killed = {{ extends = "t", run = "kill -9 $$" }}
        too-little = {{ extends = "t", memory = "1k", run = "true" }}
        too-many = {{ extends = "t", cpus = 4000, run = "true" }}
        cpus = {{ extends = "t", cpus = 0.5, run = "cd /sys/fs/cgroup; cat cpu.max || cat cpu*/cpu.cfs_quota_us" }}
        shm = {{ extends = "t", shm-size = "128m", run = "df -m /dev/shm" }}
        mounted = {{ extends = "t", mounts = "./shared:/in:ro", run = "cat /in/file; if touch /in/x; then exit 1; fi" }}
        no-source = {{ extends = "t", mounts = "./absent:/in", prepare = "true", run = "true" }}
        privileged = {{ extends = "t", privileged = true, run = "mount -t tmpfs none /tmp" }}
        unprivileged = {{ extends = "t", run = "! mount -t tmpfs none /tmp" }}
    """)
    project.run("all", code=1)
    probe = ["docker", "run", "--rm", "--privileged", "--network=none", busybox, "true"]
    can_be_privileged = not subprocess.run(probe, capture_output=True, check=False).returncode
    assert project.outcomes() == {
        "hog": "out-of-memory",
        **dict.fromkeys(["plain-137", "killed"], "failed"),
        **dict.fromkeys(["too-little", "too-many", "no-source"], "error"),
        **dict.fromkeys(["cpus", "shm", "mounted", "unprivileged"], "passed"),
        "privileged": "passed" if can_be_privileged else "error",
    }
    lanes = project.lanes()
    assert "memory limit" in lanes["too-little"]["reason"]
    assert "CPUs" in lanes["too-many"]["reason"]
    assert "50000" in project.log("cpus").split()
    assert "128" in project.log("shm").split()
    assert project.log("mounted").startswith("mounted\n")
    assert not (project.root / "absent").exists()


def test_a_wizard_runs_under_a_terminal(project, busybox):
    project.write(
        "wizard.sh",
        """
        test -t 0 && test -t 1 || { echo needs a terminal; exit 1; }
        printf 'Name? '; read -r name </dev/tty
        echo "Hello, $name, on $TERM"
        """,
    )
    project.write(
        "drive.py",
        """
        import os, pty
        pid, terminal = pty.fork()
        if not pid:
            os.execvp("sh", ["sh", "wizard.sh"])
        assert os.read(terminal, 99) == b"Name? "
        os.write(terminal, b"Ada\\n")
        seen = b""
        while b"Hello" not in seen:
            seen += os.read(terminal, 99)
        print(seen.decode())
        """,
    )
    project.registry(f"""
        [settings]
        fail-fast = false
        [templates.t]
        image = "{busybox}"
        network = "none"
        copy = ["wizard.sh", "drive.py"]
        run = "sh wizard.sh"
        tty = true
        [lanes]
        size = {{ extends = "t", run = "test -t 0; test -t 1; echo $TERM; stty size" }}
        driven = {{ extends = "t", image = "{images.debian()}", run = "python3 drive.py" }}
        unanswered = {{ extends = "t", idle-timeout = "3s" }}
        without = {{ extends = "t", tty = false }}
    """)
    project.run("all", code=1)
    assert project.outcomes() == {
        "size": "passed",
        "driven": "passed",
        "unanswered": "timed-out",
        "without": "failed",
    }
    assert project.log("size").split() == ["xterm", "24", "80"]
    assert "Hello, Ada, on xterm" in project.log("driven")
    assert project.log("unanswered").startswith("Name? ")


def test_keep_leaves_a_failed_lane_and_its_services_to_enter(project, busybox):
    project.registry(f"""
        [lanes.a]
        image = "{busybox}"
        run = "touch /tmp/clue; false"
        services.web = {{ image = "{busybox}", command = "httpd -f -h /etc", ready.port = 80 }}
    """)
    result = project.run("all", "--keep", code=1)
    left = project.in_docker()
    try:
        lane = next(name for kind, name in left if kind == "container" and not name.endswith("-web"))
        assert f"docker exec -it {lane} sh" in result.err
        assert "root:x" in docker("exec", lane, "sh", "-ec", "test -e /tmp/clue; wget -qO- web/passwd")
    finally:
        # Once the containers are gone, another test's preflight may remove the network first.
        project.run("clean")
