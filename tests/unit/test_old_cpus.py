import random
import sys

import pytest

from dockerlanes.secrets.masking import literals


@pytest.mark.parametrize(
    ("line", "runs"),
    [("flags\t: sse2 pni cx16", False), ("flags\t: ssse3 sse4_2 popcnt", True), ("Features\t: asimd", True)],
)
def test_which_cpus_run_hyperscan(tmp_path, line, runs):
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\n{line}\n")
    assert literals.cpu_runs_hyperscan(tmp_path / "cpuinfo") == runs


def test_the_same_secrets_are_found_without_it(monkeypatch):
    chance = random.Random(1)
    needles = {bytes(chance.choices(b"ab", k=size)) for size in range(7, 16)} | {b"ccc"}
    data = bytes(chance.choices(b"ab", k=20_000)) + b"cccc"
    expected = literals.Literals().plus(needles).spans(data)
    monkeypatch.setattr(literals, "cpu_runs_hyperscan", lambda: False)
    monkeypatch.setitem(sys.modules, "hyperscan", None)
    assert len(expected) > 100
    assert literals.Literals().plus(needles).spans(data) == expected
