"""The tutorial as it is printed: its commands and edits in order, on the example project."""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path

from support import images
from support.watching import Watch, save_by_rename

ROOT = Path(__file__).parents[2]


def built(summary):
    """Name the images and snapshots that a run had to make."""
    made = (phase for phase in summary["phases"] if not phase.get("reused"))
    return [phase["name"] for phase in made if phase["name"].startswith(("image:", "snapshot:"))]


class Reader:
    """Does what each kind of block on the page asks for."""

    def __init__(self, project):
        self.project, self.watch = project, None
        self.swaps = {"python:3.13": images.python(), "postgres:17": images.postgres()}
        # For each run: the outcome of each case, and what it built.
        self.runs = []

    def swapped(self, text):
        return re.sub("|".join(map(re.escape, self.swaps)), lambda match: self.swaps[match[0]], text)

    def console(self, block, _):
        for line, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
            program, *words = shlex.split(line, comments=True)
            if program == "cp":
                shutil.copytree(ROOT / words[1], self.project.root, dirs_exist_ok=True)
                for name in ("Dockerfile", "compose.yaml"):
                    self.project.write(name, self.swapped((self.project.root / name).read_text()))
            elif words[0] == "watch":
                self.watch = Watch(self.project, *words[1:])
                self.watch.round()
                self.watch.shows(shown.strip())
            elif program != "cd":
                done = self.project.run(*words, code=1 if line.endswith("exits with 1") else 0)
                output = done.out + done.err
                assert [each for each in shown.splitlines() if each not in output] == [], output
                if words[0] != "init":
                    self.note(self.project.summary())

    def toml(self, block, _):
        written = (self.project.root / "scenarios/lanes.toml").read_text()
        lines = [" ".join(line.split()) for line in self.swapped(block).splitlines()]
        assert [line for line in lines if line not in " ".join(re.sub(r"\n#.*", "", written).split())] == []

    def diff(self, block, path):
        old, new = ("".join(re.findall(rf"(?m)^[ {sign}](.*\n)", block)) for sign in ("\\-", "+"))
        text = (self.project.root / path).read_text()
        assert old in text
        save_by_rename(self.project, path, text.replace(old, new))
        if self.watch:
            self.watch.round()
            self.note(self.watch.summary)
            self.watch.end(signal.SIGTERM, 143)

    def yaml(self, block, _):
        self.project.run(*shlex.split(re.search(r"run: dockerlanes (.*)", block)[1]))
        self.note(json.loads((self.project.root / "results/summary.json").read_text()))

    def note(self, summary):
        cases = {case["name"]: case["outcome"] for lane in summary["lanes"] for case in lane["cases"]}
        self.runs.append((cases, built(summary)))


def test_the_tutorial_works_as_it_is_printed(project):
    reader, path = Reader(project), None
    page = (ROOT / "docs/tutorial.md").read_text()
    for prose, kind, block in re.findall(r"(?s)(.*?)```(\w+)\n(.*?)```", page):
        path = [path, *re.findall(r"`([\w/]+\.py)`", prose)][-1]
        getattr(reader, kind)(block, path)
    first, one, broken, rerun, saved, in_ci = (cases for cases, _ in reader.runs)
    assert list(first.values()) == ["passed"] * 4
    assert one == {"test_quantity": "passed"}
    assert broken == first | {"test_quantity": "failed"}
    assert rerun["test_quantity"] == "passed"
    assert saved == dict.fromkeys(["test_empty", "test_two_items", "test_quantity"], "passed")
    assert in_ci == first | saved
    assert {"image:pytest-base", "snapshot:pytest"} <= set(reader.runs[0][1])
    assert not any("image:pytest-base" in made for _, made in reader.runs[1:])
