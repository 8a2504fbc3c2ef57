import errno
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from dockerlanes.secrets.masking.log import TAIL_BYTES, MaskedLog
from dockerlanes.secrets.masking.masker import Masker


@pytest.fixture
def log(tmp_path):
    return tmp_path / "lane.log"


def opened(log, cap=10**6, echo=None):
    return MaskedLog(log, Masker(["secret-value-1"]), cap, lambda error: pytest.fail(str(error)), echo)


def test_output_is_masked_and_in_the_file_at_once(log):
    echoed = []
    output = opened(log, echo=echoed.append)
    output.write(b"\0\xff secret-")
    output.write(b"value-1\n")
    assert log.read_bytes() == b"".join(echoed) == b"\0\xff ***\n"
    assert output.tail() == "\0\ufffd ***\n"
    output.close()


def test_a_note_has_its_own_line_and_is_not_the_lanes_output(log):
    output = opened(log)
    output.write(b"half.")
    written = output.last_write
    output.note("used secret-value-1")
    assert (output.tail(), output.last_write) == ("half.", written)
    output.close()
    assert log.read_text() == "half.\n[dockerlanes] used ***\n"


def test_the_tail_is_the_end_of_this_attempt(log):
    output = opened(log)
    output.write(b"first sec")
    assert output.tail() == "first sec"
    output.begin_attempt()
    assert output.tail() == ""
    output.write(b"x" * 2 * TAIL_BYTES + b"\n10%\r99%\r\n\n")
    assert (len(output.tail()), output.last_line()) == (TAIL_BYTES, "99%")
    output.close()
    assert log.read_bytes().startswith(b"first secx")


def test_the_last_line_does_not_show_most_of_a_secret(log):
    output = opened(log)
    output.write(b"key secret-value-")
    assert output.last_line() == "key ***"
    output.close()


@pytest.mark.parametrize("size", [1000, 1100, 1501, 1560, 50_000])
def test_a_long_log_keeps_its_head_and_tail_and_always_ends_with_the_newest_output(log, size):
    rng = random.Random(size)
    data = bytes(rng.choices(b"0123456789\n", k=size))
    output = MaskedLog(log, Masker(), 1000, pytest.fail)
    sent = 0
    while sent < size:
        chunk = data[sent : sent + rng.choice([1, 70, 2000])]
        output.write(chunk)
        sent += len(chunk)
        assert log.stat().st_size <= 1500
        assert log.read_bytes().endswith(data[:sent][-500:])
    output.close()
    notice = f"\n[dockerlanes] {size - 1000} bytes of output left out\n".encode() if size > 1000 else b""
    assert log.read_bytes() == data[:500] + notice + data[-500:]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_reported_once_and_the_tail_goes_on():
    errors = []
    output = MaskedLog(Path("/dev/full"), Masker(), 4, errors.append)
    output.write(b"one\n")
    output.note("two")
    output.write(b"three\n")
    output.close()
    assert [error.errno for error in errors] == [errno.ENOSPC]
    assert output.last_line() == "three"


def test_threads_lose_nothing_and_late_output_is_dropped(log):
    output = opened(log)
    with ThreadPoolExecutor(4) as pool:
        pool.map(output.write, [b"%d secret-value-1\n" % n for n in range(200)])
    output.close()
    output.write(b"999 ***\n")
    output.close()
    assert sorted(map(int, re.findall(r"(\d+) \*\*\*\n", log.read_text()))) == list(range(200))


def test_a_large_log_is_cut_in_steps_while_output_goes_on(log):
    cap, data = 2_000_000, b"".join(b"%07d\n" % number for number in range(900_000))
    output = MaskedLog(log, Masker(), cap, pytest.fail)
    for start in range(0, len(data), 50_000):
        output.write(data[start : start + 50_000])
        assert log.stat().st_size < 2 * cap
    anyio.run(output.aclose)
    notice = b"\n[dockerlanes] 5200000 bytes of output left out\n"
    assert log.read_bytes() == data[: cap // 2] + notice + data[-cap // 2 :]


@pytest.mark.parametrize("secret", ["minted-7f3a91c04be2", "zq"])
def test_held_output_is_shown_and_stored_without_a_secret_that_was_learned_later(log, secret):
    masker, echoed = Masker(), []
    output = MaskedLog(log, masker, 10**7, pytest.fail, echoed.append)
    text = f"{'.' * 999} {secret}\n" * 900
    output.pause_echo()
    output.write(text.encode())
    assert (echoed, output.last_line()) == ([], "")
    masker.add(secret)
    output.mask_again()
    output.write(b"more\n")
    anyio.run(output.resume_echo)
    assert log.read_text() == b"".join(echoed).decode() == text.replace(secret, "***") + "more\n"
    assert output.last_line() == "more"
    output.close()
