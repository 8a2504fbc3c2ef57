import os
import random
import tracemalloc

import pytest

from dockerlanes.store.log_tail import log_tail
from dockerlanes.terminal.verbose_output import LineBuffer
from dockerlanes.util.text import plain


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m\x1b[?25l", "red"),
        ("\x1b]0;title\x07a\x1b]8;;http://x\x1b\\b\x1b(B", "ab"),
        ("\x1b]never ended\nnext line", "never ended\nnext line"),
        ("10%\r50%\r100%\r\r\ndone\r\n", "100%\ndone\n"),
        ("kept\r\x1b[K", "kept"),
        ("a\x00\x07\x9b\u202e\ud800b\té", "ab\té"),
    ],
)
def test_plain_keeps_only_the_text(printed, shown):
    assert plain(printed) == shown


def test_no_mix_of_escapes_leaves_a_control_character():
    chance = random.Random(1)
    for _ in range(500):
        text = plain("".join(chance.choices("\x1b\x1b[]\\;0m\r\n\x07\x9ba", k=20)))
        assert text.replace("\n", "").isprintable()
        assert plain(text) == text


@pytest.mark.parametrize(("lines", "tail"), [(0, ""), (2, "b\ufffd\nc"), (9, "a\nb\ufffd\nc")])
def test_a_tail_has_the_last_lines(tmp_path, lines, tail):
    (tmp_path / "log").write_bytes(b"a\r\nb\xff\n\x1b[1mc\n\n")
    assert log_tail(tmp_path / "log", lines) == tail


def test_the_tail_of_a_huge_line_is_small(tmp_path):
    with (tmp_path / "log").open("wb") as log:
        log.seek(100_000_000)
        log.write(b"x" * 200_000 + b"end")
    tracemalloc.start()
    tail = log_tail(tmp_path / "log", 80)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert tail.startswith("[...]") and tail.endswith("xend") and len(tail) < 3000
    assert peak < 5_000_000


def test_only_a_regular_file_has_a_tail(tmp_path):
    (tmp_path / "private").write_text("private")
    (tmp_path / "link").symlink_to(tmp_path / "private")
    os.mkfifo(tmp_path / "pipe")
    assert [log_tail(tmp_path / name, 5) for name in ("link", "pipe", "absent", ".", "a\0")] == [""] * 5


def test_streams_are_cut_into_whole_lines_for_each_lane():
    echo = LineBuffer()
    chunks = [("a", b"caf\xc3"), ("b", b"one\n\ntw"), ("a", b"\xa9\x1b[0m\r\n"), ("b", b"o")]
    assert "".join(echo.feed(*chunk) for chunk in chunks) == "b | one\nb | \na | café\n"
    assert (echo.finish("a"), echo.finish("b"), echo.finish("b")) == ("", "b | two\n", "")


def test_a_stream_without_newlines_is_not_held_back():
    echo = LineBuffer()
    shown = "".join(echo.feed("a", b"x" * 1000) for _ in range(200))
    rest = echo.finish("a")
    assert (shown + rest).count("x") == 200_000 and len(rest) < 20_000
