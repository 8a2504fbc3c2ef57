"""Provider limits, key rotation, and which failures of a live lane are retried."""

from collections import Counter

from support.canaries import canary
from support.provider import CALL, LoopbackProvider


def test_twelve_lanes_pass_within_the_cap_though_one_key_is_rate_limited(project):
    limited, *good = keys = [canary(name) for name in "abc"]
    project.write("call.sh", CALL)
    project.registry("""
        [providers.chat]
        limit = 2
        credentials = ["CHAT_KEY"]
        rotate = true
        [lanes.chat]
        providers = ["chat"]
        secrets = ["CHAT_KEY"]
        split = 12
        retry-delay = "10ms"
        run = ". ./call.sh"
    """)
    with LoopbackProvider(limited, company=2) as provider:
        project.run("all", "-j", 12, env=provider.env | {"CHAT_KEYS": ",".join(keys)})

    assert provider.peak == 2
    refused = {lane for lane, key in provider.calls if key == limited}
    assert refused
    assert project.outcomes() == {
        f"chat-{n}": "flaky" if f"chat-{n}" in refused else "passed" for n in range(12)
    }
    assert Counter(lane for lane, key in provider.calls if key in good) == dict.fromkeys(
        project.outcomes(), 1
    )
    assert {key for _, key in provider.calls} == set(keys)


FAILURES = """
    [templates.live]
    live = true
    retry-delay = "10ms"
    [lanes.overloaded]
    extends = "live"
    run = "echo 'Error: 529 overloaded_error'; false"
    [lanes.connection]
    extends = "live"
    run = "echo 'read ECONNRESET'; false"
    [lanes.assertion]
    extends = "live"
    run = "echo 'test_chat.py:429: AssertionError'; false"
    [lanes.bare-timeout]
    extends = "live"
    timeout = "100ms"
    run = "sleep 600"
    [lanes.limited-once]
    extends = "live"
    run = "[ $LANE_ATTEMPT != 1 ] || echo 'HTTP 429 Too Many Requests'; false"
    [lanes.only-cleanup-was-limited]
    extends = "live"
    run = "false"
    cleanup = "echo 'HTTP 429 Too Many Requests'"
"""


def test_only_a_passing_fault_in_this_attempts_output_is_retried(project):
    def attempts():
        return {name: len(lane["attempts"]) for name, lane in project.lanes().items()}

    project.registry(FAILURES)
    project.run("all", "--no-fail-fast", "--live-retries", 2, code=1)
    once = dict.fromkeys(("assertion", "bare-timeout", "only-cleanup-was-limited"), 1)
    assert attempts() == {"overloaded": 3, "connection": 3, "limited-once": 2} | once

    project.run("run", "overloaded", code=1)
    assert attempts() == {"overloaded": 2}


def test_the_wait_for_a_retry_holds_no_capacity(project):
    project.registry("""
        providers.chat.limit = 1
        [lanes.limited]
        providers = ["chat"]
        retry-delay = "1h"
        run = "echo 'HTTP 429'; false"
        [lanes.next]
        providers = ["chat"]
        run = "echo started; sleep 600"
    """)
    process = project.start("all", "-j", 1, "--order", "declared")
    project.await_log("next", "started")
    process.terminate()
    project.finish(process, 143)
    assert project.outcomes() == {"limited": "failed", "next": "cancelled"}
