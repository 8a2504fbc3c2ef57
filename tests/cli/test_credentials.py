"""The `credentials` commands, against a broker on loopback."""

import json

import pytest
from typer.testing import CliRunner

from dockerlanes.cli.main import make_app
from dockerlanes.util.errors import DockerlanesError
from support.broker import LoopbackBroker, refusal

KEY = "payload-canary-77d0c3e1"
LEASE = """
[providers.{0}.lease]
url-env = "{1}"
token-env = "BROKER_CI"
kind = "{0}"
env = {{ KEY = "apiKey" }}
"""
LANE = '[lanes.a]\nrun = "env"\n'
REGISTRY = LANE + LEASE.format("chat", "BROKER_URL") + 'admin-token-env = "BROKER_ADMIN"\n'
# A broker that sends more than it was asked for.
ROW = {"credentialId": "c1", "kind": "chat", "status": "active", "payload": {"apiKey": KEY}, "extra": KEY}
ADD = ("add", "--kind", "chat", "--payload-file", "payload.json")


@pytest.fixture
def broker(project, monkeypatch):
    project.registry(REGISTRY)
    (project.root / "payload.json").write_text(json.dumps({"apiKey": KEY, "pin": 471}), encoding="utf-8-sig")
    monkeypatch.chdir(project.root)
    with LoopbackBroker() as broker:
        env = {"BROKER_URL": broker.url, "BROKER_ADMIN": broker.token, "BROKER_CI": "ci-canary-19", "CI": "1"}
        project.env |= env
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield broker


def answer(broker, action, **body):
    broker.script[f"admin/{action}"].append((200, {"status": "ok", **body}))


def credentials(*arguments, code=0, **env):
    result = CliRunner().invoke(make_app("credentials"), ["credentials", *arguments], env=env)
    error = result.exception if isinstance(result.exception, DockerlanesError) else None
    text = result.output + str(error or "")
    assert (error or result).exit_code == code, (text, result.exception)
    assert "canary" not in text
    return text


def test_add_list_and_remove_never_show_a_payload(broker):
    for _ in range(2):
        answer(broker, "add", credential=ROW)
        answer(
            broker, "list", credentials=[ROW | {"lease": {"ownerId": "run-7", "leaseToken": KEY}}], count=1
        )
    assert credentials(*ADD, "--note", "bot", "--actor-id", "ann") == "Added c1.\n"
    assert broker.bodies("admin/add") == [
        {"kind": "chat", "actorId": "ann", "payload": {"apiKey": KEY, "pin": 471}, "note": "bot"}
    ]
    assert json.loads(credentials(*ADD, "--json"))["credential"]["credentialId"] == "c1"
    assert json.loads(credentials("list", "--json"))["count"] == 1
    table = credentials("list", "--kind", "chat", "--limit", "1")
    assert "c1  chat  active  run-7" in table
    assert "may be more" in table
    assert broker.bodies("admin/list")[1] == {"kind": "chat", "status": "all", "limit": 1}
    credentials("list", "--limit", "501", code=2)
    for changed in (True, False, True):
        answer(broker, "remove", changed=changed, credential=ROW)
    assert credentials("remove", "--credential-id", "c1") == "Removed c1.\n"
    assert "already" in credentials("remove", "--credential-id", "c1")
    assert json.loads(credentials("remove", "--credential-id", "c1", "--json"))["changed"] is True
    assert broker.bodies("admin/remove")[0].keys() == {"credentialId", "actorId"}


def test_refusals(broker):
    broker.script["admin/remove"] = [refusal("LEASE_ACTIVE", 200)]
    assert "LEASE_ACTIVE" in credentials("remove", "--credential-id", "c1", code=1)
    broker.script["admin/add"] = [
        refusal("INVALID_PAYLOAD", 400, message=f"bad apiKey {KEY[:12]}... and pin 471 for {broker.token}"),
        (503, b""),
        (200, {"status": "ok", "credential": KEY}),
    ]
    assert "INVALID_PAYLOAD: bad apiKey ***-***... and pin *** for ***" in credentials(*ADD, code=1)
    assert "shows whether it was added" in credentials(*ADD, code=3)
    assert "not in its protocol" in credentials(*ADD, code=3)
    assert len(broker.bodies("admin/add")) == 3


@pytest.mark.parametrize("content", [f'{{"apiKey": {KEY}}}', f'"{KEY}"', "{}", '{"a": NaN}', "", None])
def test_a_bad_payload_file_is_not_sent_or_shown(project, broker, content):
    if content is None:
        credentials(*ADD[:-1], json.dumps({"apiKey": KEY}), code=2)
    else:
        project.write("payload.json", content)
        assert "payload.json" in credentials(*ADD, code=2)
    assert not broker.requests


def test_the_ci_token_is_never_sent(project, broker):
    assert "BROKER_ADMIN is not set" in credentials("list", code=2, BROKER_ADMIN="")
    assert "not a maintainer's" in credentials("list", code=2, BROKER_CI=broker.token)
    assert "BROKER_URL: " in credentials("list", code=2, BROKER_URL=broker.url + "?query")
    project.registry(LANE + LEASE.format("chat", "BROKER_URL"))
    assert "admin-token-env" in credentials("list", code=2)
    project.registry(LANE + LEASE.format("chat", "BROKER_URL") + 'role = "ci"')
    assert "admin-token-env" in credentials("list", code=2, CI="")
    assert not broker.requests
    # The broker checks the token before it says that it has no such endpoint.
    project.registry(REGISTRY)
    assert "NOT_FOUND" in credentials("list", code=1)
    project.registry(LANE + LEASE.format("chat", "BROKER_URL"))
    assert "NOT_FOUND" in credentials("list", code=1, CI="", BROKER_CI=broker.token)


def test_the_kind_or_the_provider_chooses_among_brokers(project, broker):
    project.registry(REGISTRY + LEASE.format("mail", "OTHER_URL"))
    assert "--provider with one of chat, mail" in credentials("list", code=2)
    assert "'post'" in credentials("list", "--provider", "post", code=2)
    for choice in ("--kind", "--provider"):
        answer(broker, "list", credentials=[], count=0)
        assert credentials("list", choice, "chat") == "No credentials.\n"
    project.registry(LANE)
    assert "no broker" in credentials("list", code=2)


def test_no_lane_gets_the_maintainers_token(project, broker):
    project.run("all")
    assert "BROKER_ADMIN" not in project.log("a")
