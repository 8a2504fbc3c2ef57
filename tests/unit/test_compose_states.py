import pytest

from dockerlanes.backends.docker.compose.states import is_crash_loop


@pytest.mark.parametrize(
    ("restarting", "seconds", "gives_up"),
    [([True], 61, True), ([True, True], 61, True), ([True], 59, False), ([True, False], 600, False)],
)
def test_a_stack_is_given_up_only_when_nothing_but_crashes_is_left(restarting, seconds, gives_up):
    assert is_crash_loop([{"State": {"Restarting": each}} for each in restarting], seconds) == gives_up
