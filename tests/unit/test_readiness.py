import itertools
import subprocess

import anyio
import pytest

from dockerlanes.registry.lanes import Ready, Service, port_variables
from dockerlanes.services import readiness
from dockerlanes.util import user_patterns
from dockerlanes.util.errors import SetupError

SLOW = "(a|aa)+$"
SLOW_LINE = "a" * 80 + "!"


def check(health=None, **ready):
    return readiness.Check(Ready(**ready), {"Healthcheck": health}, 1 << 20)


def within_a_minute(work, *arguments):
    async def limited():
        with anyio.fail_after(60):
            await work(*arguments)

    anyio.run(limited)


@pytest.mark.parametrize(
    ("health", "ready", "seconds"),
    [
        ({"StartPeriod": 300e9, "Interval": 2e9, "Timeout": 1e9, "Retries": 5}, {}, 315),
        ({"Retries": 0}, {}, 180),
        ({"Interval": 1e9, "Timeout": 1e9}, {}, 60),
        ({"StartPeriod": 300e9}, {"timeout": "5s"}, 5),
        ({"StartPeriod": 300e9}, {"port": 80}, 60),
    ],
)
def test_the_default_wait_covers_the_health_checks_own_settings(health, ready, seconds):
    assert check({"Test": ["CMD", "true"], **health}, **ready).timeout == seconds


@pytest.mark.parametrize(
    ("pattern", "chunks"),
    [
        (r"^up in \d+ µs$", [b"up in \x1b[", b"1m12\x1b[0m \xc2", b"\xb5s\r\n"]),
        ("(?s)ready.*ready", [b"ready\n", b"noise\n" * 20_000, b"ready"]),
        ("^done$", [b"\x1b]0;title\x0750%\rdone\r\x1b[K"]),
        ("GET /users/{id} x{2}", [b"GET /users/{id} xx\n"]),
    ],
)
def test_the_log_is_matched_whole_and_as_it_is_shown(pattern, chunks):
    waiting, seen = check(log=pattern), []

    async def feed():
        for chunk in chunks:
            await anyio.sleep(0.03)
            seen.append(chunk)
            waiting.add_service_output(chunk)

    async def feed_and_wait():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(feed)
            await waiting.until_logged()
            assert seen == chunks

    within_a_minute(feed_and_wait)


@pytest.mark.parametrize(
    ("health", "ready"), [({"Test": ["CMD", "x"], "Timeout": 1e6}, {}), (None, {"run": "x"})]
)
def test_a_try_that_hangs_is_followed_by_another(monkeypatch, health, ready):
    monkeypatch.setattr(readiness, "_REQUEST_SECONDS", 0.01)
    monkeypatch.setattr(readiness, "_OVERLAP_SECONDS", 0.01)
    tries = itertools.count()

    async def try_once():
        return next(tries) > 0 or await anyio.sleep_forever()

    within_a_minute(check(health, **ready).until_passed, try_once)
    assert next(tries) == 2


@pytest.mark.parametrize(
    ("passes_from", "has_sleep", "status", "tries"), [(3, True, 0, 3), (3, False, 1, 1), (1, False, 0, 1)]
)
def test_one_command_in_the_service_makes_several_tries(tmp_path, passes_from, has_sleep, status, tries):
    (tmp_path / "sh").symlink_to("/bin/sh")
    if has_sleep:
        (tmp_path / "sleep").symlink_to("/bin/sleep")
    script = (
        f'echo try; [ ! -e count ] || . ./count; echo "n=$((n += 1))" >count; exit $((n < {passes_from}))'
    )
    done = subprocess.run(
        check(run=script).command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (status, "try\n" * tries, "")


@pytest.mark.parametrize(
    ("wanted", "text", "expected"),
    [
        ([SLOW], SLOW_LINE, None),
        ([SLOW], f"{SLOW_LINE}\naa", True),
        ([SLOW, "!"], SLOW_LINE, True),
        (["x{e}", ".*?y"], "other", False),
        ([".*error.*timeout.*"], "an error: timeout", True),
    ],
)
def test_a_slow_pattern_is_given_up_and_hides_no_other_match(monkeypatch, wanted, text, expected):
    monkeypatch.setattr(user_patterns, "_LIMIT_SECONDS", 0.1)
    assert anyio.run(user_patterns.matches, wanted, text) is expected


@pytest.mark.parametrize("ports", [["53/udp", 53, "69/UDP"], ["53/tcp", "69/udp", "53/udp"]])
def test_a_udp_port_has_the_plain_variable_unless_tcp_does(ports):
    assert port_variables("dns", Service(image="x", ports=ports).published) == {
        "LANE_SERVICE_DNS_53": 53,
        "LANE_SERVICE_DNS_53_UDP": "53/udp",
        "LANE_SERVICE_DNS_69": "69/udp",
        "LANE_SERVICE_DNS_69_UDP": "69/udp",
    }


@pytest.mark.parametrize(
    "said",
    [
        b'OCI runtime exec failed: exec failed: exec: "sh": executable file not found in $PATH: unknown',
        b"crun: executable file `sh` not found in $PATH: No such file or directory",
    ],
)
def test_a_check_that_needs_a_missing_shell_is_not_tried_again(said):
    waiting = check(run="true")

    async def try_once():
        waiting.add_check_output(said)
        return False

    with pytest.raises(SetupError, match="its image has no sh"):
        within_a_minute(waiting.until_passed, try_once)
