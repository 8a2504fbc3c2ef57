import pytest

from dockerlanes.backends.docker.service_history import ContainerHistory
from dockerlanes.clients.docker.events import ContainerEvent


def history(story):
    """Each word is an event, a second after the last: `kill:15` has its signal, and `die:1` its status.

    Each dot lets three more seconds pass.
    """
    made = ContainerHistory()
    for second, word in enumerate(story.replace(".", " . . . ").split(), 1):
        if word == ".":
            continue
        action, _, number = word.partition(":")
        actor = {"ID": "c", "Attributes": {"signal" if action == "kill" else "exitCode": number}}
        made.events.add(ContainerEvent.of({"Action": action, "Actor": actor, "timeNano": second * 10**9}))
    return made


def unrequested(made):
    return ["oom" if each.out_of_memory else each.status for each in made.exits() if not each.requested]


@pytest.mark.parametrize(
    ("story", "expected"),
    [
        ("start die:137", [137]),
        ("start kill:15 die:1 stop", []),
        ("start kill:15 kill:9 die:137 stop start die:2", [2]),
        ("start die:1 start kill:15 die:143 stop", [1]),
        ("start die:1 stop", [1]),
        ("start kill:1 die:1", [1]),
        ("start kill:1 die:129", []),
        ("start kill:28 die:1 stop", []),
        ("start kill:28 stop die:1", []),
        ("start oom kill:9 die:137", ["oom"]),
        ("start exec_start die:143 start die:143", [143]),
        ("start exec_start die:139", [139]),
        ("start exec_start die:137", []),
        ("start exec_start . die:137", [137]),
        ("start exec_start . die:143", []),
        ("start exec_start .... die:143", [143]),
        ("start kill:3 die:2", []),
        ("start kill:3 . die:0", []),
        ("start kill:3 . die:1", [1]),
        ("start kill:3 .... die:1 stop", []),
        ("start kill:15 . die:1", []),
        ("start kill:15 . die:139", [139]),
        ("start kill:15 .... die:1", [1]),
        ("start kill:15 .... kill:9 die:137", []),
    ],
)
def test_a_request_excuses_only_the_exit_that_it_caused(story, expected):
    assert unrequested(history(story)) == expected


@pytest.mark.parametrize(
    ("story", "state", "restarts", "expected"),
    [
        ("start", {"Running": True}, 0, []),
        ("", {"ExitCode": 3}, 0, [3]),
        ("start die:3", {"ExitCode": 3}, 0, [3]),
        ("start kill:15", {"ExitCode": 1}, 0, []),
        ("start kill:15", {"ExitCode": 1, "FinishedAt": "1970-01-01T00:01:00Z"}, 0, [1]),
        ("start", {"Running": True, "Restarting": True, "ExitCode": 1}, 1, [1]),
        ("start", {"Running": True}, 1, [None]),
        ("start", {"Running": True, "OOMKilled": True}, 0, ["oom"]),
        ("", {"ExitCode": 127, "StartedAt": "0001-01-01T00:00:00Z"}, 0, []),
    ],
)
def test_inspection_makes_up_for_lost_events(story, state, restarts, expected):
    made = history(story)
    times = {"StartedAt": "1970-01-01T00:00:00.900000001Z", "FinishedAt": "0001-01-01T00:00:00Z"}
    state = {"Running": False, "Restarting": False} | times | state
    details = {"Id": "c", "Name": "/c", "Config": {"Labels": {}}, "State": state, "RestartCount": restarts}
    made.reconcile(details)
    made.reconcile(details)
    assert unrequested(made) == expected


def test_a_longer_stop_timeout_is_a_longer_grace():
    made = history("start kill:15 .... die:0")
    assert unrequested(made) == [0]
    state = {"Running": False, "Restarting": False, "StartedAt": "1970-01-01T00:00:01Z"}
    config = {"Labels": {}, "StopTimeout": 30}
    made.reconcile({"Id": "c", "Name": "/c", "Config": config, "State": state, "RestartCount": 0})
    assert unrequested(made) == []
