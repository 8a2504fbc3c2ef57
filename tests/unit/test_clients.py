"""The clients' retry policy, their lookup of users, and the pod watch's handling of a crash."""

import itertools
from types import SimpleNamespace

import anyio
import pytest

from dockerlanes.clients.accounts import user_and_group_ids
from dockerlanes.clients.retrying import RetryingClient
from dockerlanes.util.errors import EngineError, EngineLostError, RefusedError, SetupError
from unit.virtual_time import run_in_virtual_time

LOST = EngineLostError("no answer")
BUSY, ABSENT = (RefusedError("Docker", "act", status, "") for status in (503, 404))


@pytest.fixture
def tries(monkeypatch):
    """Count the tries that a request gets if it fails with these errors, and then succeeds."""

    async def without_a_thread(request, **_):
        return request()

    monkeypatch.setattr(anyio.to_thread, "run_sync", without_a_thread)

    def count(*calls, hurried=False, overload=0):
        async def call(client, errors):
            errors, made = iter(errors), itertools.count()

            def request():
                next(made)
                if error := next(errors, None):
                    raise error

            try:
                await client._retry(
                    "act",
                    request,
                    lambda error: error.status >= 500,
                    abandon=True,
                    outage=8,
                    overload=overload,
                )
            except EngineError:
                return -next(made)
            return next(made)

        async def in_turn():
            client = RetryingClient("Docker", "here", 60)
            if hurried:
                client.hurry()
            return [await call(client, errors) for errors in calls]

        return run_in_virtual_time(in_turn)

    return count


@pytest.mark.parametrize(
    ("calls", "options", "expected"),
    [
        ([[ABSENT]], {}, [-1]),
        ([[BUSY] * 3, [BUSY] * 4], {}, [4, -4]),
        ([[BUSY] * 20], {"overload": 30}, [21]),
        ([[LOST] * 11], {}, [12]),
        # After a whole outage each request gets one try, until one is answered.
        ([[LOST] * 99, [LOST], [ABSENT], [LOST]], {}, [-12, -1, -1, 2]),
        ([[LOST], [BUSY]], {"hurried": True}, [-1, 2]),
    ],
)
def test_transient_errors_are_retried_within_limits(tries, calls, options, expected):
    """A negative count stands for a request that was given up."""
    assert tries(*calls, **options) == expected


def ids(user):
    async def read(path):
        return {"/etc/passwd": "# users\napp:x:1000:50::/:/bin/sh\n", "/etc/group": "staff:x:60:\n"}[path]

    return anyio.run(user_and_group_ids, user, read)


@pytest.mark.parametrize(
    ("user", "expected"),
    [("app", (1000, 50)), ("1000", (1000, 50)), ("7", (7, 0)), ("app:staff", (1000, 60)), ("7:8", (7, 8))],
)
def test_a_user_is_resolved_as_docker_does(user, expected):
    assert ids(user) == expected


@pytest.mark.parametrize(("user", "missing"), [("staff", "user 'staff'"), ("app:app", "group 'app'")])
def test_a_name_that_the_image_lacks_is_named(user, missing):
    with pytest.raises(SetupError, match=f"the image has no {missing}"):
        ids(user)


def test_an_event_that_crashes_the_pod_watch_is_raised():
    pytest.importorskip("kubernetes")
    from dockerlanes.clients.kubernetes.watch import Watch

    async def send(*_):
        return {"items": [], "metadata": {"resourceVersion": "1"}}

    async def stream(_action, _path, _query, sink):
        sink(b'{"type": "ADDED", "object": {}}\n')
        await anyio.sleep(60)
        pytest.fail("the watch went on")

    async def watch():
        await Watch(SimpleNamespace(core="", timeout=60, send=send, stream=stream), "").run_forever()

    with pytest.raises(KeyError, match="metadata"):
        run_in_virtual_time(watch)
