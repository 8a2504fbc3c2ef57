import re
import shlex
import signal
import subprocess

import pytest

from support import images
from support.compose import needs_compose
from support.project import COMMAND, docker, until
from support.terminal import needs_tmux, terminal


def with_service(project, busybox, run):
    project.write("data/input.txt", "copied in\n")
    project.write("home/.apprc", "from the state\n")
    project.registry(f"""
        [states.old]
        home = "home"
        [lanes.api]
        image = "{busybox}"
        copy = ["data"]
        state = "old"
        env = {{ GREETING = "hello" }}
        run = "{run}"
        [lanes.api.services.web]
        image = "{busybox}"
        command = "sh -c 'echo serving; echo from the service > /tmp/index.html; exec httpd -f -h /tmp'"
        ready = {{ port = 80 }}
    """)


LOOK_AROUND = "cat data/input.txt ~/.apprc; wget -qO- web; echo $GREETING-$LANE_NAME"
SEEN = ["copied in", "from the state", "from the service", "hello-api"]


@needs_tmux
def test_a_shell_has_the_lane_s_services_files_and_state_and_leaves_nothing(project, busybox):
    with_service(project, busybox, "./test.sh")
    with terminal(project) as screen:
        found = screen.modes()
        screen.start("shell", "api")
        screen.shows("./test.sh", "(api) $")
        screen.type(f"{LOOK_AROUND}; sh -c 'echo slee$((0))ping; exec sleep 600'")
        screen.shows(*SEEN, "slee0ping")
        screen.press("C-c")
        screen.type("exit 0")
        screen.shows("status=0")
        assert screen.modes() == found
    assert project.in_docker() == []
    assert [path.name for path in project.store.glob("[!.]*")] == []


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_shell_that_is_cut_off_leaves_nothing(project, busybox, number):
    project.registry(f'[lanes.api]\nimage = "{busybox}"\nrun = "true"')
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "shell", "api"], cwd=project.root, env=project.env, **pipes) as shell:
        shell.stdin.write(b"echo inside\n")
        shell.stdin.flush()
        assert shell.stdout.readline() == b"inside\n"
        shell.send_signal(number)
        assert shell.wait() in (128 + number, -number)
        until(lambda: not project.in_docker() and not any(project.store.glob(".live/*")))
    assert [path.name for path in project.store.glob("[!.]*")] == []


def test_a_shell_in_an_image_that_has_none_says_so(project):
    project.registry(f'[lanes.api]\nimage = "{images.toolless()}"\nrun = ["/httpd"]')
    assert "a shell needs sh and sleep" in project.run("shell", "api", code=1).err


def test_keep_prints_a_way_in_that_works_until_clean(project, busybox):
    with_service(project, busybox, "echo evidence > left.txt; false")
    project.write(
        "scenarios/more.toml",
        f"""
        [lanes.fine]
        image = "{busybox}"
        run = "true"
        [lanes.listed]
        image = "{busybox}"
        run = ["sh", "-c", "echo once >> /tmp/ran; false"]
        """,
    )
    said = project.run("all", "--keep", "--no-fail-fast", code=1).err
    seen = []
    for way_in in dict.fromkeys(re.findall(r"^ +(docker exec -it .*)$", said, re.MULTILINE)):
        script = f"exec 2>/dev/null; echo lane=$LANE_NAME; cat left.txt /tmp/ran; {LOOK_AROUND}"
        command = [word.replace("-it", "-i") for word in shlex.split(way_in)]
        seen += subprocess.run(
            command, input=script, capture_output=True, text=True, check=True
        ).stdout.splitlines()
    assert {"lane=api", "evidence", *SEEN} <= set(seen)
    assert "lane=fine" not in seen
    (copy_out,) = set(re.findall(r"^ +docker cp (\S+):", said, re.MULTILINE))
    docker("cp", f"{copy_out}:/tmp/ran", str(project.root))
    assert (project.root / "ran").read_text() == "once\n"
    assert "serving" in project.run("logs", "api", "--service", "web").out
    assert "warning  leftovers" in project.run("doctor").out
    project.run("clean")
    assert project.in_docker() == []


def test_a_folder_with_a_dockerfile_is_green_after_init_and_red_once_it_crashes(project, busybox):
    project.write(
        "Dockerfile", f'FROM {busybox}\nCMD echo "{project.root.parent.name} is up"; exec httpd -f\n'
    )
    project.run("init")
    assert "ok       engine       Docker " in project.run("doctor").out
    project.run("all")
    assert "is up" in project.log("image-starts")
    project.write("Dockerfile", f"FROM {busybox}\nCMD exit 9 # {project.root.parent.name}\n")
    project.run("all", code=1)
    assert project.lanes()["image-starts"]["status"] == 9


def test_init_is_green_with_an_image_that_has_no_command_and_with_nothing(make_project, busybox):
    built, empty = make_project("built"), make_project("empty")
    built.write("Dockerfile", f"FROM {busybox}\n")
    for project, lane in ((built, "image-builds"), (empty, "docker-answers")):
        project.run("init")
        project.run("all")
        assert project.outcomes() == {lane: "passed"}


@needs_compose
def test_a_compose_file_is_green_after_init_and_its_shell_reaches_the_stack(project, busybox):
    project.write(
        "compose.yaml", f"services:\n  web: {{image: '{busybox}', command: httpd -f, init: true}}\n"
    )
    project.run("init")
    project.run("all")
    assert project.outcomes() == {"stack-starts": "passed"}
    script = "docker compose ps --services --status running"
    done = subprocess.run(
        [*COMMAND, "shell", "stack-starts"],
        input=script,
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, "web\n"), done.stderr
