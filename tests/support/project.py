"""A project in a temporary folder, driven through the real command line."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass

from tenacity import retry, stop_after_attempt, wait_fixed

from dockerlanes.registry.files import locate
from dockerlanes.registry.loading import load
from dockerlanes.store.run_lock import checkout, machine
from support.fork_server import Forked, can_fork

COMMAND = [sys.executable, "-m", "dockerlanes"]


def until(condition, seconds=90):
    """Waits for something that must happen. The limit is only there to end a broken test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def docker(*arguments):
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout.strip()


# The containerd store fails a listing while another test removes an image.
@retry(stop=stop_after_attempt(10), wait=wait_fixed(0.1), reraise=True)
def docker_images(*arguments):
    return docker("images", *arguments)


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    def __init__(self, root):
        self.root = root.resolve()
        self.store = self.root / ".artifacts/docker-tests"
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name != "CI" and not name.startswith(("DOCKERLANES_", "GITHUB_"))
        }
        # Tests run side by side, and must not wait for each other's lanes.
        self.env["DOCKERLANES_LEDGER_DIR"] = str(self.root.with_name(f".{self.root.name}-ledger"))
        # Tests share a loaded machine, and many need their lanes to overlap.
        self.env |= {"DOCKERLANES_MACHINE_CPU_LIMIT": "off", "DOCKERLANES_MACHINE_MEMORY_LIMIT": "off"}
        self._started = []
        self.root.mkdir(parents=True, exist_ok=True)

    def write(self, path, text="", mode=None):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        if mode:
            file.chmod(mode)
        return file

    def registry(self, text):
        return self.write("scenarios/lanes.toml", text)

    def load(self):
        return load(locate(self.root / "scenarios"), {})

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        done = subprocess.run(
            ["git", *identity, *arguments], cwd=self.root, check=True, capture_output=True, text=True
        )
        return done.stdout.strip()

    def commit(self):
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "change", "--allow-empty")

    def start(self, *arguments, env=None, fresh=False, **options):
        """Start a command. With `fresh`, in a new interpreter: for tests of start-up, imports or memory."""
        arguments, env = list(map(str, arguments)), self.env | (env or {})
        options = {"cwd": self.root, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        if not fresh and can_fork(env, options):
            process = Forked(arguments, env=env, **options)
        else:
            command = [*COMMAND, *arguments]
            process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, errors="replace", **options
            )
        self._started.append(process)
        return process

    def finish(self, process, code=0):
        """`code=None` accepts any."""
        out, err = process.communicate()
        assert "Traceback (most recent call last)" not in (err or ""), err
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return Result(process.returncode, out, err)

    def run(self, *arguments, code=0, **options):
        return self.finish(self.start(*arguments, **options), code)

    def folder(self, run_id=None):
        """By default the newest run's."""
        if run_id:
            return self.store / run_id
        return max(self.store.glob("*/plan.json"), key=lambda plan: plan.stat().st_mtime_ns).parent

    def summary(self, run_id=None):
        return json.loads((self.folder(run_id) / "summary.json").read_text())

    def lanes(self, run_id=None):
        return {lane["name"]: lane for lane in self.summary(run_id)["lanes"]}

    def outcomes(self, run_id=None):
        absent = {lane["name"]: "not-run" for lane in self.summary(run_id)["notRun"]}
        return {name: lane["outcome"] for name, lane in self.lanes(run_id).items()} | absent

    def log(self, lane, run_id=None):
        return (self.folder(run_id) / f"{lane}.log").read_text(errors="replace")

    def artifacts(self, lane, attempt=1):
        return self.folder() / "lanes" / lane / f"attempt-{attempt}"

    def await_log(self, lane, text):
        until(
            lambda: any(text in log.read_text(errors="replace") for log in self.store.glob(f"*/{lane}.log"))
        )

    def in_docker(self):
        """The containers, networks and volumes of this project's runs, as (kind, name)."""
        owner = f"{machine()}:{checkout(self.root)}:"
        found = []
        for kind, flags, name in (
            ("container", ["-a"], "Names"),
            ("network", [], "Name"),
            ("volume", [], "Name"),
        ):
            layout = f'{{{{.{name}}}}} {{{{.Label "dockerlanes.owner"}}}}'
            listing = docker(kind, "ls", *flags, "--filter", "label=dockerlanes.owner", "--format", layout)
            found += [(kind, line.split()[0]) for line in listing.splitlines() if owner in line]
        return found

    def image_tags(self):
        prefix = f"dockerlanes-{checkout(self.root)}/"
        tags = docker_images("--filter", f"reference={prefix}*", "--format", "{{.Repository}}:{{.Tag}}")
        # Podman also lists the other tags of these images.
        return [tag for tag in tags.split() if prefix in tag]

    def close(self, *, used_docker):
        """Removes what the test made, and fails if a run left anything."""
        for process in self._started:
            if process.poll() is None:
                process.terminate()
                process.communicate()
        if not used_docker:
            return
        left = self.in_docker()
        for kind, name in left:
            docker(kind, "rm", *(["-fv"] if kind == "container" else []), name)
        for volume in docker(
            "volume", "ls", "-qf", f"label=dockerlanes.project={checkout(self.root)}"
        ).split():
            docker("volume", "rm", volume)
        if tags := self.image_tags():
            # Tests that build the same Dockerfile share its image, and another one's container may be using it.
            subprocess.run(["docker", "rmi", *tags], capture_output=True, check=False)
        assert not left
