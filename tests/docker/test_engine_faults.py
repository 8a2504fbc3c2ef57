import signal

import pytest

from support.lifetimes import claims
from support.project import until
from support.proxy import Proxy, engine_socket

CREATE = "POST .*/containers/create"


@pytest.fixture
def proxy(project):
    if not engine_socket():
        pytest.skip("the engine is not on a unix socket")
    with Proxy() as proxy:
        project.env |= proxy.env
        yield proxy


@pytest.fixture
def sleeper(project, busybox):
    project.registry(f"""
        [lanes.sleeper]
        image = "{busybox}"
        run = "trap 'exit 0' TERM; echo running; sleep 600 & wait"
    """)


@pytest.fixture
def counter(project, busybox):
    """It leaves a line for each time that it ran."""
    project.write("count/lines")
    project.registry(f"""
        [lanes.counter]
        image = "{busybox}"
        mounts = ["./count:/count"]
        copy = ["scenarios"]
        run = 'echo ran >> /count/lines; echo kept > "$LANE_ARTIFACTS/file"'
        services.web = {{ image = "{busybox}", command = "sleep 600", ready = {{ run = "true" }} }}
    """)


def assert_ran_once(project):
    assert project.outcomes() == {"counter": "passed"}
    assert (project.root / "count/lines").read_text() == "ran\n"
    assert (project.artifacts("counter") / "file").read_text() == "kept\n"


@pytest.mark.parametrize(("kind", "size"), [("drop", 0), ("error", 0), ("cut", 0), ("cut", 25)])
def test_a_passing_fault_in_every_kind_of_request_is_retried(project, proxy, counter, kind, size):
    """A cut one has had its effect, and its repetition must not have it again."""
    requests = [
        *("GET /version", "/info", "GET .*/images/", "/containers/json", "/networks/create", CREATE),
        *("-counter/start", "web/start", "/exec ?$", "/exec/.*/start", "PUT .*/archive", "GET .*/archive"),
        *(r"/containers/.+/json", "DELETE .*/containers/", "DELETE .*/networks/"),
    ]
    faults = [proxy.spoil(kind, request, size=size) for request in requests]
    proxy.always("slow", seconds=0.02)
    project.run("all")
    assert_ran_once(project)
    assert [fault.request for fault in faults if not fault.hits] == []


def test_a_create_that_times_out_but_happened_is_used_and_removed(project, proxy, counter):
    fault = proxy.spoil("mute", f"{CREATE}.*-counter$")
    project.run("all", "--engine-timeout", "8s")
    assert fault.hits
    assert_ran_once(project)


# Any run would remove it before the watchdog does.
@pytest.mark.alone
def test_a_create_that_lands_after_the_run_is_removed(project, proxy, sleeper):
    late = proxy.spoil("slow", CREATE, seconds=600)
    proxy.always("error", CREATE)
    project.run("all", "--engine-timeout", "5s", code=1)
    late.released.set()
    until(
        lambda: any(
            request.startswith("DELETE") and "dockerlanes" not in request for request in proxy.requests
        )
    )
    until(lambda: not project.in_docker())


def test_an_engine_that_keeps_refusing_makes_the_lane_an_error(project, proxy, counter):
    proxy.always("error", "-counter/start")
    project.run("all", code=1)
    assert project.outcomes() == {"counter": "error"}
    assert "made-up fault" in project.lanes()["counter"]["reason"]


def test_an_engine_that_is_not_there_starts_nothing(project, proxy, sleeper):
    proxy.go_down()
    assert "did not answer" in project.run("all", code=3).err
    assert project.outcomes() == {"sleeper": "not-run"}


def test_a_cut_output_stream_is_taken_up_again_and_is_not_the_lanes_end(project, proxy, busybox):
    project.write("flags/.keep")
    project.registry(f"""
        [lanes.talk]
        image = "{busybox}"
        mounts = ["./flags:/flags"]
        run = "head -c 5000 /dev/zero; until [ -e /flags/go ]; do echo again; sleep 0.1; done; exit 5"
    """)
    proxy.spoil("cut", "/attach", size=1000)
    run = project.start("all")
    project.await_log("talk", "some output may be missing\nagain")
    project.write("flags/go")
    project.finish(run, 1)
    assert project.lanes()["talk"]["status"] == 5


def test_a_lost_engine_is_exit_3_and_the_watchdog_clears_up_when_it_is_back(project, proxy, sleeper):
    run = project.start("all")
    project.await_log("sleeper", "running")
    proxy.go_down()
    project.finish(run, 3)
    assert project.outcomes() == {"sleeper": "error"}
    assert "dockerlanes.owner=" in project.summary()["leftovers"][0]
    proxy.heal()
    until(lambda: not claims(project))


def test_what_cannot_be_removed_is_listed_with_exit_3(project, proxy, busybox):
    project.registry(f'[lanes.quick]\nimage = "{busybox}"\nrun = "true"')
    proxy.always("error", "DELETE")
    shown = project.run("all", code=3).err
    assert project.outcomes() == {"quick": "passed"}
    leftovers = project.summary()["leftovers"]
    assert [each.partition("-")[0] for each in leftovers] == ["container dockerlanes", "image dockerlanes"]
    assert all(each in shown for each in leftovers)
    proxy.heal()
    project.run("clean")
    assert project.in_docker() == project.image_tags() == []


def test_an_engine_that_hangs_under_a_build_does_not_hang_the_run(project, proxy, busybox):
    project.write("image/Dockerfile", f"FROM {busybox}")
    project.registry('[images.own]\ncontext = "image"\n[lanes.user]\nimage = "own"\nrun = "true"')
    proxy.always("hang", "/build|/grpc|/session|GET /v.*/_ping")
    assert "did not answer" in project.run("all", "--engine-timeout", "2s", code=3).err
    assert project.outcomes() == {"user": "not-run"}


@pytest.mark.parametrize("moment", ["GET /version", CREATE])
def test_signals_do_not_wait_for_a_hung_engine(project, proxy, sleeper, moment):
    fault = proxy.always("mute", moment)
    run = project.start("all", "--engine-timeout", "10m")
    until(lambda: fault.hits)
    run.send_signal(signal.SIGINT)
    run.terminate()
    assert project.finish(run, None).code in (130, 143)
    assert project.outcomes()["sleeper"] in ("cancelled", "not-run")
    until(lambda: not project.in_docker())
