"""What must be the same on Docker and on a cluster."""

import signal

import pytest

from support import images

pytestmark = pytest.mark.docker


def registry(project, image, text, settings=""):
    head = f'[settings]\nfail-fast = false\n{settings}\n[templates.t]\nimage = "{image}"\n'
    project.registry(head + "\n".join(line.strip() for line in text.splitlines()))


def test_a_lane_ends_as_its_command_does(project, reference, busybox):
    registry(
        project,
        reference(busybox),
        r"""
        [lanes.passes]
        extends = "t"
        env = { WORD = "$(HOME) $$ é" }
        run = 'echo "$WORD"; echo err >&2; sleep 600 & printf "no newline @"'
        [lanes.fails]
        extends = "t"
        run = ["sh", "-c", "echo '$(LANE_NAME)'; exit 7"]
        [lanes.pipe]
        extends = "t"
        run = "false | cat"
        [lanes.hungry]
        extends = "t"
        memory = "32m"
        run = "tail /dev/zero || (sleep 1; exit 137)"
        [lanes.killed]
        extends = "t"
        memory = "32m"
        run = "kill -KILL $$"
        [lanes.terminal]
        extends = "t"
        tty = true
        shm-size = "100m"
        run = "test -t 1; df -m /dev/shm | grep ' 100 '; exit 3"
        """,
    )
    project.run("all", code=1)
    assert {name: (lane["outcome"], lane["status"]) for name, lane in project.lanes().items()} == {
        "passes": ("passed", 0),
        "fails": ("failed", 7),
        "pipe": ("failed", 1),
        "hungry": ("out-of-memory", 137),
        "killed": ("failed", 137),
        "terminal": ("failed", 3),
    }
    assert project.log("passes") == "$(HOME) $$ é\nerr\nno newline @"
    assert project.log("fails").startswith("$(LANE_NAME)\n")


def test_a_timeout_gives_term_then_kill_and_keeps_artifacts(project, reference, busybox):
    registry(
        project,
        reference(busybox),
        """
        [lanes.polite]
        extends = "t"
        timeout = "4s"
        run = "trap 'echo bye > $LANE_ARTIFACTS/last; exit 0' TERM; sleep 600 & wait"
        [lanes.stubborn]
        extends = "t"
        idle-timeout = "4s"
        run = "trap '' TERM; echo early > $LANE_ARTIFACTS/first; sleep 600"
        """,
        'stop-grace = "3s"',
    )
    project.run("all", code=1)
    assert project.outcomes() == {"polite": "timed-out", "stubborn": "timed-out"}
    assert (project.artifacts("polite") / "last").read_text() == "bye\n"
    assert (project.artifacts("stubborn") / "first").read_text() == "early\n"


def test_files_go_in_and_come_out_for_any_user(project, reference, busybox):
    project.write("image/Dockerfile", f"FROM {busybox}\nCOPY baked /workspace/baked\n")
    project.write("image/baked", "baked\n")
    project.write("states/old/.config", "state\n")
    project.write("e2e/old.xml", "<testsuite/>")
    project.write("e2e/big", "x" * 3_000_000)
    project.write(
        "e2e/run.sh",
        """
        #!/bin/sh -e
        id -u; cat baked ~/.config "$LANE_PACKAGE_APP/app"
        cp e2e/big "$LANE_ARTIFACTS/big é"
        echo '<testsuite><testcase name="one"/></testsuite>' > e2e/new.xml
        exit "$1"
        """,
        0o755,
    )
    project.registry("""
        [settings]
        fail-fast = false
        [images.ours]
        context = "image"
        [packages.app]
        build = 'echo package > "$PACKAGE_OUT/app"'
        [states.old]
        home = "states/old"
        [templates.t]
        image = "ours"
        needs = ["app"]
        state = "old"
        artifacts = ["**/*.xml"]
        junit = "e2e/*.xml"
        [lanes.root]
        extends = "t"
        copy = ["e2e"]
        run = "e2e/run.sh 4"
        [lanes.named]
        extends = "t"
        copy = ["."]
        user = "app"
        run = "e2e/run.sh 0"
    """)
    project.run("all", code=1)
    assert project.outcomes() == {"root": "failed", "named": "passed"}
    for lane, uid in (("root", 0), ("named", 1000)):
        assert project.log(lane).startswith(f"{uid}\nbaked\nstate\npackage\n")
        folder = project.artifacts(lane)
        assert {str(path.relative_to(folder)) for path in folder.rglob("*")} == {
            "big é",
            "e2e",
            "e2e/new.xml",
        }
        assert (folder / "big é").read_text() == "x" * 3_000_000


def test_services_start_in_order_and_are_reached_by_name(project, reference, busybox):
    image = reference(busybox)
    project.write("site/index.html", "from the project\n")
    registry(
        project,
        image,
        f"""
        [lanes.app]
        extends = "t"
        network = "shared"
        run = "wget -qO- http://$LANE_SERVICE_SITE_8000; wget -qO- http://bare:8080; wget -qO- http://late:8001/x"
        [lanes.app.services.site]
        image = "{image}"
        copy = ["site"]
        command = "sh -c 'sleep 1; exec httpd -f -p 8000 -h site'"
        ready = {{ http = "8000/" }}
        [lanes.app.services.bare]
        image = "{reference(images.toolless())}"
        ready = {{ port = 8080 }}
        [lanes.app.services.seed]
        image = "{image}"
        after = ["site"]
        one-shot = true
        command = "wget -qO- http://site:8000"
        [lanes.app.services.talker]
        image = "{image}"
        after = ["site"]
        command = ["sh", "-c", "echo $WORD $$; exec sleep 600"]
        env = {{ WORD = "listening" }}
        ready = {{ log = "^listening 1$" }}
        [lanes.app.services.late]
        image = "{image}"
        after = ["site"]
        command = "sh -c 'sleep 1; echo late > /tmp/x; exec httpd -f -p 8001 -h /tmp'"
        ready = {{ run = "wget -qO- http://127.0.0.1:8001/x" }}
        """,
    )
    project.run("all")
    assert project.log("app") == "from the project\nok\nlate\n"
    assert (project.artifacts("app") / "seed.log").read_text() == "from the project\n"


def test_a_service_that_fails_is_an_error_and_never_a_pass(project, reference, busybox):
    image = reference(busybox)
    registry(
        project,
        image,
        f"""
        [templates.s]
        extends = "t"
        network = "shared"
        services.db.image = "{image}"
        run = "echo ran"
        [templates.mortal]
        extends = "s"
        services.db.command = "sh -c 'echo up; nc -l -p 9000; echo dying; exit 5'"
        services.db.ready.run = "netstat -ltn | grep 9000"
        [lanes.dies]
        extends = "mortal"
        run = "trap 'exit 0' TERM; echo | nc 127.0.0.1 9000; sleep 600 & wait"
        [lanes.restarts]
        extends = "mortal"
        services.then = {{ image = "{image}", after = ["db"], command = "sleep 600" }}
        run = "echo | nc 127.0.0.1 9000; sleep 600"
        [lanes.unready]
        extends = "s"
        services.db.command = "sleep 600"
        services.db.ready = {{ port = 9000, timeout = "2s" }}
        [lanes.migration]
        extends = "s"
        services.db.command = "sh -c 'echo bad schema; exit 2'"
        services.db.one-shot = true
        services.then = {{ image = "{image}", after = ["db"], command = "sleep 600" }}
        """,
    )
    project.run("all", code=1)
    assert set(project.outcomes().values()) == {"error"}
    reasons = {name: lane["reason"] for name, lane in project.lanes().items()}
    assert reasons.pop("unready").startswith("service db: was not ready within 2s")
    assert reasons == {
        "dies": "service db: exited with 5 while the lane ran",
        "restarts": "service db: exited with 5 while the lane ran",
        "migration": "service db: exited with 2 and a one-shot service must exit 0",
    }
    assert "bad schema" in project.log("migration")
    assert "dying" in project.log("restarts")
    assert "ran\n" not in project.log("unready") + project.log("migration")


def test_a_secret_is_masked_and_ctrl_c_removes_everything(project, reference, busybox):
    registry(
        project,
        reference(busybox),
        """
        [lanes.long]
        extends = "t"
        secrets = ["TOKEN"]
        run = 'echo "token $TOKEN" | tee $LANE_ARTIFACTS/seen; echo "length ${#TOKEN}"; sleep 600'
        """,
    )
    process = project.start("all", env={"TOKEN": "hunter2-hunter2"})
    project.await_log("long", "length 15")
    process.send_signal(signal.SIGINT)
    result = project.finish(process, 130)
    assert project.outcomes() == {"long": "cancelled"}
    assert (project.artifacts("long") / "seen").read_text() == "token ***\n"
    stored = b"".join(path.read_bytes() for path in project.folder().rglob("*") if path.is_file())
    assert "hunter2" not in stored.decode() + result.out + result.err
