import shutil
import threading
from contextlib import asynccontextmanager

import anyio
import pytest

from dockerlanes.secrets.broker import Broker, check_url, release_orphans
from dockerlanes.secrets.leases import Leases
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.util.errors import SetupError
from support.broker import LoopbackBroker, refusal

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(60)]
KEY = "leased-canary-8d41f2a6"


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Run:
    def __init__(self, server, ledger):
        self.server, self.ledger, self.masker = server, ledger, Masker()
        self.warnings, self.losses, self.waits = [], [], []
        self.leases = Leases("run-1", self.masker, ledger, self.warnings.append)

    @asynccontextmanager
    async def while_waiting(self, reason):
        self.waits.append(reason)
        yield

    def hold(self, while_waiting=None, **options):
        usual = {"url": self.server.url, "token": self.server.token, "kind": "chat"}
        broker = Broker(**usual | {"fields": {"KEY": "apiKey"}} | options)
        return self.leases.hold(
            broker, while_waiting=while_waiting or self.while_waiting, on_lost=self.losses.append
        )

    async def use(self, **options):
        async with self.hold(**options) as variables:
            return variables


@pytest.fixture
def server():
    with LoopbackBroker() as server:
        yield server


@pytest.fixture
def run(server, tmp_path):
    return Run(server, tmp_path / "ledger")


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.005)


async def test_a_lease_is_masked_recorded_kept_alive_and_released(server, run):
    server.terms = {"heartbeatIntervalMs": 10, "leaseTtlMs": 60_000}
    async with run.hold() as variables:
        (token,) = server.held.values()
        assert variables == {"KEY": KEY}
        assert run.masker.text(f"{KEY} {token} {server.token}") == "*** *** ***"
        assert [entry.stat().st_mode & 0o777 for entry in run.ledger.iterdir()] == [0o600]
        await until(lambda: server.bodies("heartbeat"))
    owner = {"kind": "chat", "ownerId": "run-1", "actorRole": "maintainer"}
    claim = owner | {"credentialId": "credential-0", "leaseToken": token}
    assert server.bodies("acquire") == [owner | {"leaseTtlMs": 1_200_000, "heartbeatIntervalMs": 30_000}]
    assert server.bodies("heartbeat")[0] == claim | {"leaseTtlMs": 60_000}
    assert server.bodies("release") == [claim]
    assert not (list(run.ledger.iterdir()) or run.waits or run.warnings or run.losses)


async def test_an_exception_from_the_body_comes_out_as_it_is(server, run):
    with pytest.raises(KeyError):
        async with run.hold():
            raise KeyError
    assert not server.held


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (refusal("AUTH_INVALID", 401, message=f"bad\n{LoopbackBroker.token}"), r"AUTH_INVALID: bad \*\*\*$"),
        ((307, b""), "HTTP 307$"),
        ((500, KEY.encode()), "HTTP 500$"),
        ((200, [KEY]), "not in its protocol$"),
        ((200, {"status": "ok", "payload": {"apiKey": KEY}}), "lacks credentialId or leaseToken$"),
    ],
)
async def test_other_answers_are_not_waited_out(server, run, answer, message):
    server.script["acquire"] = [answer]
    with pytest.raises(SetupError, match=message):
        await run.use()
    assert len(server.requests) == 1


async def test_a_token_that_is_no_header_is_not_quoted(run):
    with pytest.raises(SetupError, match=r"request to 127.0.0.1 failed \(ValueError\)$"):
        await run.use(token="two\nlines")


async def test_a_payload_that_lacks_a_field_is_given_back(server, run):
    with pytest.raises(SetupError, match="'phone' for PHONE"):
        await run.use(fields={"PHONE": "phone"})
    assert not server.held


async def test_loopback_is_not_reached_through_a_proxy(run, monkeypatch):
    with LoopbackBroker() as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert await run.use() == {"KEY": KEY}
        assert not proxy.requests


async def test_an_exhausted_pool_is_waited_out(server, run):
    server.script["acquire"] = [
        refusal("POOL_EXHAUSTED", retryAfterMs=1),
        refusal("NO_CREDENTIAL_AVAILABLE", 200, retryAfterMs=1),
    ]
    assert await run.use() == {"KEY": KEY}
    assert run.waits == ["waiting for a chat lease"]


async def test_the_wait_for_another_run_ends_and_honours_retry_after(server, run):
    server.held["chat", "credential-0"] = "theirs"
    server.retry_after_ms = 600_000
    with pytest.raises(SetupError, match=r"none became free in 0.05s"):
        await run.use(acquire_timeout=0.05)
    assert len(server.requests) == 1


async def test_lanes_do_not_time_out_behind_their_own_run_and_are_woken_in_turn(server, run):
    server.retry_after_ms = 600_000
    async with anyio.create_task_group() as lanes, run.hold():
        for _ in range(4):
            lanes.start_soon(lambda: run.use(acquire_timeout=0.01))
        await until(lambda: len(run.waits) == 4)
        await anyio.sleep(0.1)
    assert len(server.bodies("release")) == 5


async def test_a_lane_does_not_wait_for_itself_for_ever(server, run):
    async with run.hold():
        with pytest.raises(SetupError, match="none became free"):
            await run.use(acquire_timeout=0.05)
    assert not server.held


async def test_a_lease_beats_while_its_lane_waits_for_capacity_and_goes_back_if_that_fails(server, run):
    @asynccontextmanager
    async def while_waiting(_):
        yield
        await until(lambda: server.bodies("heartbeat"))
        raise LookupError

    server.script["acquire"] = [refusal("POOL_EXHAUSTED", retryAfterMs=1)]
    with pytest.raises(LookupError):
        await run.use(while_waiting=while_waiting, heartbeat=0.01)
    assert not server.held


@pytest.mark.parametrize("refusals", [0, 1])
async def test_a_lease_granted_during_cancellation_is_given_back(server, run, refusals):
    gate = threading.Event()
    server.script["acquire"] = [refusal("POOL_EXHAUSTED", retryAfterMs=1)] * refusals + [gate.wait]

    async def lane():
        async with run.hold():
            pytest.fail("a cancelled lane started")

    async with anyio.create_task_group() as lanes:
        lanes.start_soon(lane)
        await until(lambda: len(server.requests) > refusals)
        lanes.cancel_scope.cancel()
        gate.set()
    assert len(server.bodies("release")) == 1
    assert not server.held


async def test_heartbeats_go_on_while_a_cancelled_lane_cleans_up(server, run):
    with anyio.CancelScope() as scope:
        async with run.hold(heartbeat=0.01):
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await until(lambda: len(server.bodies("heartbeat")) > 1)
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    assert not server.held


async def test_heartbeats_survive_passing_faults_but_not_a_refusal(server, run):
    server.script["heartbeat"] = [(503, b""), refusal("INTERNAL", 500), (200, b"<html>")]
    async with run.hold(heartbeat=0.01):
        await until(lambda: len(server.bodies("heartbeat")) > 4)
        assert not run.losses
        server.held.clear()
        await until(lambda: run.losses)
    assert run.losses == ["lost the chat lease: the broker answered LEASE_NOT_OWNER: lease_not_owner"]
    assert not run.warnings


async def test_a_lease_is_lost_when_no_heartbeat_gets_through(server, run):
    server.script["heartbeat"] = [(503, b"")] * 100
    async with run.hold(ttl=0.3):
        await until(lambda: run.losses)
    assert "within its TTL" in run.losses[0]


@pytest.mark.parametrize(("faults", "left"), [(1, 0), (3, 1)])
async def test_a_release_is_retried_and_then_warned_of(server, run, faults, left):
    server.script["release"] = [(502, b"")] * faults
    await run.use()
    assert len(server.held) == len(run.warnings) == left


async def test_the_ledger_is_enough_to_release_a_lease(server, run, tmp_path):
    release_orphans(run.ledger)
    async with run.hold():
        orphans = shutil.copytree(run.ledger, tmp_path / "orphans")
        (orphans / "cut.lease").write_text('{"bro')
        release_orphans(orphans)
        assert not server.held
    assert not list(orphans.iterdir())


@pytest.mark.parametrize("url", ["https://b.example/x", "http://localhost:1", "http://[::1]:2/"])
def test_https_and_loopback_urls_are_accepted(url):
    assert check_url(url) is None


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter2@b.example",
        "http://127.0.0.1.b.example",
        "http://b.example\\@localhost",
        "https://me:hunter2",
        "ftp://localhost",
        "b.example",
    ],
)
def test_other_urls_are_refused_unquoted(url):
    with pytest.raises(ValueError, match="broker's URL") as raised:
        check_url(url)
    assert "hunter2" not in str(raised.value)


def send_in_chunks(server, chunks, **claimed):
    length = len("".join(chunks).encode("utf-16", "surrogatepass").decode("utf-16").encode())
    marker = {"__openclawQaCredentialPayloadChunksV1": True, "chunkCount": len(chunks), "byteLength": length}
    server.payloads = [marker | claimed]
    server.script["payload-chunk"] += [(200, {"status": "ok", "data": chunk}) for chunk in chunks]


async def test_a_chunked_payload_is_joined_and_masked(server, run):
    server.script["payload-chunk"] = [(503, b"")]
    send_in_chunks(server, ['{"name": "é\ud83d', f'\ude00", "apiKey": "{KEY[:9]}', f'{KEY[9:]}"}}'])
    assert await run.use(fields={"KEY": "apiKey", "NAME": "name"}) == {"KEY": KEY, "NAME": "é😀"}
    assert run.masker.text(KEY) == "***"
    (lease,) = server.bodies("release")
    assert server.bodies("payload-chunk") == [lease | {"index": index} for index in (0, 0, 1, 2)]


@pytest.mark.parametrize(
    ("claimed", "message", "requests"),
    [
        ({"chunkCount": 4097}, "chunkCount from 1 to 4,096", 0),
        ({"chunkCount": "2"}, "chunkCount from 1", 0),
        ({"byteLength": 64 * 2**20 + 1}, "byteLength from 1 to 67,108,864", 0),
        ({"byteLength": 5}, "does not have its byteLength", 1),
        ({"byteLength": 500}, "does not have its byteLength", 2),
        ({"chunkCount": 3}, "NOT_FOUND", 3),
        ({}, "is not JSON", 2),
    ],
)
async def test_a_bad_chunked_payload_releases_the_lease(server, run, claimed, message, requests):
    send_in_chunks(server, [KEY, KEY], **claimed)
    with pytest.raises(SetupError, match=message) as caught:
        await run.use()
    assert KEY not in str(caught.value)
    assert len(server.bodies("payload-chunk")) == requests
    assert not server.held


async def test_a_large_field_is_refused_as_a_variable_and_otherwise_left_alone(server, run):
    server.payloads = [{"apiKey": KEY, "archive": (archive := "a1" * 70_000)}]
    assert await run.use() == {"KEY": KEY}
    assert run.masker.text(f"{KEY} {archive[:200]}") == f"*** {archive[:200]}"
    with pytest.raises(SetupError, match="'archive' is over 128 KiB"):
        await run.use(fields={"ARCHIVE": "archive"})
    assert not server.held
