import anyio
import pytest

from dockerlanes.services.host_ports import Expectation, until_answering
from dockerlanes.util.errors import SetupError
from unit.virtual_time import run_in_virtual_time

PROBED, CHECKED, UNCHECKED = Expectation(True, 60), Expectation(True), Expectation(False)


def wait(expected, answers):
    """`answers` maps a time to the answer from then on. Returns whether it answered, and when the wait ended."""

    async def ask():
        return answers[max(since for since in answers if since <= anyio.current_time())]

    async def work():
        return await until_answering(("docker", 32768), expected, ask), round(anyio.current_time())

    return run_in_virtual_time(work)


@pytest.mark.parametrize(
    ("expected", "answers", "result"),
    [
        (PROBED, {0: "unreachable", 40: "closed", 42: "open"}, (True, 42)),
        # A server may close each connection at once.
        (PROBED, {0: "closed"}, (False, 5)),
        (CHECKED, {0: "unreachable", 3: "closed"}, (True, 3)),
        (CHECKED, {0: "unreachable"}, (False, 30)),
        (UNCHECKED, {0: "closed", 2: "open"}, (True, 2)),
        (UNCHECKED, {0: "closed"}, (False, 5)),
        (UNCHECKED, {0: "unreachable", 1: None}, (True, 1)),
    ],
)
def test_how_long_a_port_is_waited_for(expected, answers, result):
    assert wait(expected, answers) == result


def test_a_port_that_is_open_inside_and_never_outside_is_an_error():
    with pytest.raises(SetupError, match="could not reach it at docker:32768"):
        wait(PROBED, {0: "unreachable"})
