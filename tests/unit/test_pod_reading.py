from random import Random

import pytest

from dockerlanes.backends.kubernetes.entrypoint import Report
from dockerlanes.backends.protocol import Exit

pytest.importorskip("kubernetes")

from dockerlanes.clients.kubernetes import status
from dockerlanes.clients.kubernetes.logs import Replay


def pieces(rng, data):
    while data:
        size = rng.choice([1, 3, 20, 200])
        yield data[:size]
        data = data[size:]


@pytest.mark.parametrize("seed", range(40))
def test_a_log_that_breaks_anywhere_resumes_with_nothing_lost_or_repeated(seed):
    rng, lines, now = Random(seed), [], 1000
    for _ in range(60):
        now += rng.choice([0, 0, 1, 400, 1500])
        # The two streams of a container are stamped apart, so a line can be older than the one before it.
        second, rest = divmod(now - rng.choice([0, 0, 3]), 1000)
        text = rng.choice([b"", b"same", b"2027-01-01T00:00:00.1Z looks stamped", b"\xff\r" * 40])
        lines.append((f"2027-01-01T00:{second // 60:02}:{second % 60:02}", rest, text + b"\n"))
    replay, got = Replay(), b""
    for last in [False] * 15 + [True]:
        since = (replay.resume() or "").removesuffix("Z")
        served = b"".join(
            f"{at}.{rest:03}000000Z ".encode() + text for at, rest, text in lines if at >= since
        )
        served = served if last else served[: rng.randrange(700)]
        got += b"".join(map(replay.feed, pieces(rng, served)))
    assert got == b"".join(text for _, _, text in lines)
    assert replay.joined


def test_a_log_that_was_rotated_meanwhile_shows_its_gap_and_loses_no_more():
    replay = Replay()
    replay.feed(b"2027-01-01T00:00:00.1Z one\n")
    replay.resume()
    assert replay.feed(b"failed to create fsnotify watcher\n2027-01-01T00:00:00.9Z nine\n") == b"nine\n"
    assert not replay.joined


@pytest.mark.parametrize("seed", range(20))
def test_the_report_of_the_exit_is_found_however_it_is_cut(seed):
    written, ends = [], []
    report = Report(written.append, ends.append)
    output = b"a@b\n@0123 0 0\nno newline @"
    for piece in pieces(Random(seed), output + f"{report.sentinel} 137 1\r\n".encode() * 2):
        report.feed(piece)
    assert (b"".join(written), ends) == (output, [Exit(137, out_of_memory=True)])


@pytest.mark.parametrize(
    ("problem", "preemption", "cluster_full"),
    [
        ("1 Insufficient cpu", "1 No preemption victims found for incoming pod", True),
        ("1 Too many pods", "1 No preemption victims found for incoming pod", True),
        ("1 Insufficient memory", "1 Preemption is not helpful for scheduling", False),
        ("1 node(s) had untolerated taint", "1 Preemption is not helpful for scheduling", False),
    ],
)
def test_only_a_pod_that_would_fit_an_empty_node_waits_for_room(problem, preemption, cluster_full):
    message = f"0/1 nodes are available: {problem}. preemption: 0/1 nodes are available: {preemption}."
    wait = status.wait_for_node({"status": {"conditions": [{"type": "PodScheduled", "message": message}]}})
    assert (wait.reason, wait.cluster_full) == (
        f"waiting for a node: 0/1 nodes are available: {problem}",
        cluster_full,
    )
