"""Lanes that borrow their credential from a broker."""

import json
import signal

import pytest

from support.broker import LoopbackBroker, refusal
from support.canaries import argument_lists, leaks, stored
from support.project import until
from support.provider import CALL, LoopbackProvider

KEY = "leased-canary-8d41f2a6"
HOLDS = """
    [lanes.holds]
    providers = ["chat"]
    run = 'echo "using $CHAT_KEY."; sleep 600'
"""


@pytest.fixture
def broker():
    with LoopbackBroker() as broker:
        yield broker


def provider(name="chat", kind="chat", more=""):
    return f"""
    [providers.{name}]
    limit = 20
    [providers.{name}.lease]
    url-env = "BROKER_URL"
    token-env = "BROKER_TOKEN"
    kind = "{kind}"
    env = {{ {name.upper()}_KEY = "apiKey" }}
    {more}
    """


def set_up(project, broker, lanes, more=""):
    project.registry(provider(more=more) + lanes)
    project.env |= {"BROKER_URL": broker.url, "BROKER_TOKEN": broker.token}


def test_two_runs_never_hold_the_one_credential_together(make_project, broker):
    projects = [make_project(name) for name in ("one", "two")]
    for project in projects:
        project.write("call.sh", CALL)
        set_up(project, broker, '[lanes.chat]\nproviders = ["chat"]\nsplit = 4\nrun = ". ./call.sh"')
    # Neither run gets it before both are asking.
    broker.held["chat", "credential-0"] = "a third run's"
    with LoopbackProvider() as chat:
        processes = [
            each.start("all", env=chat.env | {"CI": ci}) for each, ci in zip(projects, "10", strict=True)
        ]
        until(lambda: len({body["ownerId"] for body in broker.bodies("acquire")}) == 2)
        broker.held.clear()
        for project, process in zip(projects, processes, strict=True):
            project.finish(process)

    assert [key for _, key in chat.calls] == [KEY] * 8
    assert chat.peak == 1
    assert sorted(body["actorRole"] for body in broker.bodies("release")) == ["ci"] * 4 + ["maintainer"] * 4
    assert not broker.held


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_releases_the_lease_and_nothing_shows_it(project, broker, number):
    set_up(project, broker, HOLDS + "split = 2")
    process = project.start("all", "--verbose")
    project.await_log("holds-*", "using ***.")
    secrets = {"key": KEY, "broker": broker.token, "lease": broker.held["chat", "credential-0"]}
    assert not leaks(secrets, argument_lists(process) | stored(project))

    process.send_signal(number)
    result = project.finish(process, None)
    until(lambda: not broker.held)
    assert not leaks(secrets, {"output": result.err})
    if number == signal.SIGINT:
        assert sorted(project.outcomes().values()) == ["cancelled", "not-run"]


def test_a_lease_is_released_however_its_lane_ends(project, broker):
    lanes = """
    [templates.leased]
    providers = ["chat"]
    cleanup = 'test -n "$CHAT_KEY"'
    [lanes]
    fails = { extends = "leased", run = "false" }
    hangs = { extends = "leased", run = "sleep 600", timeout = "100ms" }
    unprepared = { extends = "leased", run = "true", prepare = "false" }
    nowhere = { extends = "leased", run = "true", workdir = "absent", prepare = "true" }
    retried = { extends = "leased", run = "echo HTTP 429; test $LANE_ATTEMPT = 2", retry-delay = "10ms" }
    """
    set_up(project, broker, lanes)
    project.run("all", "--no-fail-fast", code=1)
    errors = {"unprepared": "error", "nowhere": "error"}
    assert project.outcomes() == {"fails": "failed", "hangs": "timed-out", "retried": "flaky"} | errors
    assert len(broker.bodies("release")) == 6
    assert not broker.held


def test_a_waiting_lane_holds_no_capacity_and_fail_fast_ends_its_wait(project, broker):
    set_up(project, broker, HOLDS + '[lanes.fails]\nrun = "false"', 'acquire-timeout = "1h"')
    broker.held["chat", "credential-0"] = "another run's"
    project.run("all", "-j", 1, "--order", "declared", code=1)
    assert project.outcomes() == {"fails": "failed", "holds": "not-run"}
    assert not broker.bodies("release")


def test_a_lease_won_while_the_run_is_full_goes_back_on_fail_fast(project, broker):
    lanes = HOLDS + '[lanes.fails]\nrun = "echo started; until test -e go; do sleep 0.05; done; false"'
    set_up(project, broker, lanes)
    broker.held["chat", "credential-0"] = "another run's"
    process = project.start("all", "-j", 1, "--order", "declared")
    project.await_log("fails", "started")
    broker.held.clear()
    until(lambda: broker.held)
    project.write("go")
    project.finish(process, 1)
    assert project.outcomes() == {"fails": "failed", "holds": "not-run"}
    assert not broker.held


def test_a_lost_lease_stops_its_lane_as_an_error(project, broker):
    lanes = """
    [lanes.holds]
    providers = ["chat"]
    run = 'trap "exit 0" TERM; echo started; sleep 600 & wait'
    """
    set_up(project, broker, lanes, 'heartbeat = "50ms"')
    process = project.start("all")
    project.await_log("holds", "started")
    broker.held.clear()
    project.finish(process, 1)
    assert project.outcomes() == {"holds": "error"}
    assert "lost the chat lease" in project.lanes()["holds"]["reason"]


def test_lanes_behind_another_run_share_one_wait(project, broker):
    set_up(project, broker, HOLDS + "split = 30", 'acquire-timeout = "1s"')
    broker.held["chat", "credential-0"] = "another run's"
    broker.retry_after_ms = 100
    project.run("all", "--no-fail-fast", code=1)
    reasons = [lane["reason"] for lane in project.lanes().values()]
    assert reasons == ["no chat lease: none became free in 1s"] * 30
    # In turn, each would ask ten times.
    assert len(broker.bodies("acquire")) < 150


def test_several_leases_are_taken_in_one_order_and_shared_by_kind(project, broker):
    lanes = """
    [lanes]
    ab = { providers = ["b", "a"], split = 2, run = 'test "$A_KEY" && test "$B_KEY"' }
    bc = { providers = ["b", "c"], split = 2, run = 'test "$C_KEY" && test -z "${A_KEY-}"' }
    ac = { providers = ["a", "c"], run = 'test "$A_KEY" = "$C_KEY"' }
    """
    set_up(project, broker, provider("c", "z") + provider("b", "y") + provider("a", "z") + lanes)
    project.run("all")
    # A lane gives its leases back in the reverse order.
    kinds = "".join(body["kind"] for body in broker.bodies("release"))
    assert kinds.replace("yz", "", 4) == "z"


def test_a_refusal_is_an_error_that_quotes_no_secret(project, broker):
    set_up(project, broker, HOLDS)
    status, answer = refusal("AUTH_INVALID", 401)
    broker.script["acquire"] = [(status, answer | {"message": json.dumps({"bad": broker.token})})]
    result = project.run("all", code=1)
    assert project.outcomes() == {"holds": "error"}
    assert 'AUTH_INVALID: {"bad": "***"}' in result.err
    assert len(broker.requests) == 1
    assert not leaks({"broker": broker.token}, stored(project))


def test_a_broker_that_is_unset_or_not_a_url_is_refused_before_the_run(project, broker):
    set_up(project, broker, HOLDS)
    assert "BROKER_TOKEN is not set" in project.run("all", env={"BROKER_TOKEN": ""}, code=2).err
    url = broker.url.replace("http", "ftp")
    assert "BROKER_URL: " in project.run("all", env={"BROKER_URL": url}, code=2).err
    assert not broker.requests
