"""What must be the same on Docker and on a cluster."""

import signal

import pytest

from support import images
from support.login_folder import check_login_folder
from support.shell_suite import RUNNER, ran

pytestmark = pytest.mark.docker


def registry(project, image, text, settings=""):
    head = f'[settings]\nfail-fast = false\n{settings}\n[templates.t]\nimage = "{image}"\n'
    project.registry(head + "\n".join(line.strip() for line in text.splitlines()))


def test_a_pass_of_a_built_image_is_reused(project, reference, busybox):
    project.write("app/Dockerfile", f"FROM {busybox}\n")
    project.registry("""
        images.app.context = "app"
        lanes.kept = { image = "app", run = 'echo kept > "$LANE_ARTIFACTS/note"' }
    """)
    project.run("all", "--reuse")
    project.run("all", "--reuse")
    assert "reused" in project.lanes()["kept"]
    assert (project.artifacts("kept") / "note").read_text() == "kept\n"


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


def test_a_split_retries_only_the_file_that_failed(project, reference, busybox):
    project.write("runner.sh", RUNNER)
    for name in "abcd":
        project.write(f"tests/{name}.sh", f'check case [ "{name}$LANE_ATTEMPT" != a1 ]')
    registry(
        project,
        reference(busybox),
        """
        [lanes.suite]
        extends = "t"
        copy = ["runner.sh", "tests"]
        files = ["tests/*.sh"]
        split = "auto"
        run = 'sh runner.sh $(cat "$LANE_FILES_LIST")'
        junit = "junit.xml"
        retries = 1
        retry-delay = "0s"
        """,
        "parallelism = 2",
    )
    project.run("all")
    assert project.outcomes() == {"suite-0": "flaky", "suite-1": "passed"}
    assert [ran(project, "suite-0", attempt) for attempt in (1, 2)] == [
        ["tests/a.sh", "tests/c.sh"],
        ["tests/a.sh"],
    ]
    assert len(project.lanes()["suite-0"]["cases"]) == 2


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
        run = '''
        wget -qO- http://$LANE_SERVICE_SITE_8000; wget -qO- http://bare:8080; wget -qO- http://late:8001/x
        test $LANE_SERVICE_SITE_8000_HOST:$LANE_SERVICE_SITE_8000_PORT = site:8000
        '''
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
    attempt = project.lanes()["app"]["attempts"][0]
    spent = attempt["timeSpent"]
    assert spent["services"] > 0 and spent.keys() >= {"starting", "command", "collecting", "removal"}
    assert sum(spent.values()) - spent.get("waiting", 0) == pytest.approx(attempt["elapsedSeconds"], abs=0.1)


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


def test_a_lane_and_its_service_get_packages_and_the_list_of_files(project, reference, busybox):
    project.write("tests/a.py", "copied\n")
    project.registry(f"""
        [packages.app]
        build = 'echo built > "$PACKAGE_OUT/file"'
        [lanes.a]
        image = "{reference(busybox)}"
        needs = "app"
        files = "tests/*.py"
        workdir = "/tmp"
        artifacts = "*.log"
        run = 'cat "$LANE_FILES_LIST" > run.log'
        cleanup = "touch cleanup.log"
        [lanes.a.services.s]
        image = "{reference(busybox)}"
        user = "1000"
        copy = "tests"
        env = {{ FILE = "${{LANE_PACKAGE_APP}}/file", LIST = "${{LANE_FILES_LIST}}" }}
        command = ["sh", "-c", "cat $FILE $LIST tests/a.py"]
        one-shot = true
    """)
    project.run("all")
    kept = {path.name: path.read_text() for path in project.artifacts("a").iterdir()}
    assert kept == {"s.log": "built\ntests/a.py\ncopied\n", "run.log": "tests/a.py\n", "cleanup.log": ""}


def test_outputs_reach_lanes_and_services_exactly(project, reference, busybox):
    registry(
        project,
        reference(busybox),
        rf"""
        [packages.tool]
        matrix.v = ["1", "2"]
        build = 'echo "tool $MATRIX_V" > "$PACKAGE_OUT/name"'
        [lanes.make]
        extends = "t"
        prepare = 'echo prepared > "$LANE_OUTPUT/early"'
        run = '''
        cd "$LANE_OUTPUT"; mkdir -m 750 empty; printf 'a\0b' > data; chmod 660 data
        ln data twin; ln -s /etc/passwd link
        '''
        [lanes.bare]
        extends = "t"
        run = 'echo bare > "$LANE_OUTPUT/index.html"'
        [lanes.use]
        extends = "t"
        user = "1000"
        needs = ["make"]
        services.web.image = "{reference(busybox)}"
        services.web.needs = ["bare", "tool-2"]
        services.web.command = '''sh -c 'cat "$LANE_PACKAGE_TOOL/name"; exec httpd -f -p 8080 -h "$LANE_INPUT_BARE"' '''
        services.web.ready.port = 8080
        run = '''
        cd "$LANE_INPUT_MAKE"; stat -c '%n %a' empty data; cmp data twin; wc -c < data
        readlink link; cat early; wget -qO- web:8080; ls /lane/inputs; test ! -e /lane/packages
        '''
        """,
    )
    project.run("run", "use")
    expected = ["empty 750", "data 660", "3", "/etc/passwd", "prepared", "bare", "make"]
    assert project.log("use").splitlines() == expected
    assert "tool 2" in (project.artifacts("use") / "web.log").read_text()


def test_a_providers_folder_is_copied_and_masked(project, reference, busybox):
    check_login_folder(project, f'image = "{reference(busybox)}"')


def test_measurements_come_out_of_a_container(project, reference, busybox):
    project.registry(f"""
        lanes.a = {{ image = "{reference(busybox)}", run = 'echo boot 12.5 ms >> "$LANE_MEASUREMENTS"' }}
    """)
    project.run("all")
    assert project.lanes()["a"]["attempts"][0]["measurements"] == [
        {"name": "boot", "value": 12.5, "unit": "ms"}
    ]
