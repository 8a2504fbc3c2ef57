"""Random histories of edits and runs. Whenever a command says that all passed, the files' own record must agree."""

import json
import os
import random
import shutil

import pytest

from support.shell_suite import RUNNER

REGISTRY = """
    [settings]
    parallelism = 2
    [lanes.t]
    files = ["tests/*.sh"]
    paths = ["scenarios"]
    split = {split}
    retries = {retries}
    retry-delay = "0s"
    run = 'sh scenarios/runner.sh $LANE_FILES'
    {junit}
"""
# $OUTSIDE/NAME has the attempts in which a file fails. $OUTSIDE/then is what the runner does after a failure.
RECORDING = r"""
for file; do echo "$file" >> "$OUTSIDE/given"; done
works() { . "./$file" && ! grep -qs "$LANE_ATTEMPT" "$OUTSIDE/${file#tests/}"; }
one() {
    check first true
    if check second works; then echo "$file 0" >> "$OUTSIDE/record"; return; fi
    echo "$file 1" >> "$OUTSIDE/record"
    . "$OUTSIDE/then"
}
"""
SEEDS = range(int(os.environ.get("DOCKERLANES_TEST_SEEDS", 4)))


class History:
    def __init__(self, project, outside, seed):
        self.project, self.outside, self.random = project, outside, random.Random(seed)
        project.env["OUTSIDE"] = str(outside)
        self.serial, self.edited = 0, set()
        self.junit = 'junit = "junit.xml"' if seed % 4 else ""
        # Whether each file's latest run passed, and the files that a whole run has selected and not yet reached.
        self.latest, self.owed = {}, set()
        project.write("scenarios/runner.sh", RECORDING + RUNNER.replace('. "./$file"', "one"))
        self.resplit()
        self.misbehave()
        for _ in range(5):
            self.add()
        self.commit()

    def files(self):
        return sorted(f"tests/{path.name}" for path in self.project.root.glob("tests/*.sh"))

    def command(self, *arguments):
        """Return whether it passed, and the result of each file that it ran."""
        record = self.outside / "record"
        record.write_text("")
        (self.outside / "given").write_text("")
        done = self.project.run(*arguments, code=None)
        code = done.code
        assert code in (0, 1) or "this checkout does not: plan again" in done.err, (arguments, done.err)
        ran = {file: result == "0" for file, result in map(str.split, record.read_text().splitlines())}
        self.latest |= ran
        self.owed -= ran.keys()
        return code == 0, ran

    def write(self, file):
        self.serial += 1
        self.project.write(file, f"{self.random.choice(['true', 'true', 'false'])} {self.serial}")
        self.edited.add(file)

    def add(self):
        self.write(f"tests/{self.random.choice('abcdefghijkl')}{self.serial}.sh")

    def edit(self):
        self.write(self.random.choice(self.files()))

    def fix(self):
        for file in self.files():
            if "false" in (self.project.root / file).read_text() and self.random.random() < 0.8:
                self.project.write(file, "true")
                self.edited.add(file)

    def delete(self):
        if len(self.files()) > 4:
            (self.project.root / self.random.choice(self.files())).unlink()

    def flake(self):
        """Make a file fail, or every file pass again, with no change to the project."""
        if not [marker.unlink() for marker in self.outside.glob("*.sh")]:
            for file in self.random.sample(self.files(), 2):
                (self.outside / file.removeprefix("tests/")).write_text(
                    self.random.choice(["1", "12", "2", "123"])
                )

    def misbehave(self):
        """After a failure the runner goes on, stops, dies, or is killed once it has written its report."""
        (self.outside / "then").write_text(
            self.random.choice([":", ":", "finish", "exit 1", "status=137; finish"])
        )

    def misremember(self):
        """Replace the learned times by any others."""
        files = [file for file in [*self.files(), "gone"] if self.random.random() < 0.8]
        entry = {
            "seconds": {file: [self.random.choice([0, 0.01, 1, 5, 300])] for file in files},
            "overheads": [[2, self.random.choice([0, 1, 500])]],
            "failed": files[-2:],
            "inferred": self.random.random() < 0.3,
        }
        self.project.write(".artifacts/.gitignore", "*")
        self.project.write(self.project.store / "lane-timings.json", json.dumps({"files": {"t": entry}}))

    def resplit(self):
        self.split, retries = self.random.choice([2, 3, '"auto"', '"auto"']), self.random.randrange(3)
        self.project.registry(REGISTRY.format(split=self.split, retries=retries, junit=self.junit))

    def commit(self):
        self.project.commit()
        self.edited = set()

    def run_all(self):
        self.owed = set(self.files())
        passed, ran = self.command("all", "-j", self.random.choice([1, 3]))
        assert not passed or ran == dict.fromkeys(self.files(), True)

    def run_shards(self):
        """Shards that share no plan, each with its own history and slots, are given every file between them."""
        count, given, passes, results = self.random.randint(1, 3), [], [], {}
        for index in range(1, count + 1):
            self.misremember()
            passed, ran = self.command("all", "--shard", f"{index}/{count}", "-j", index, "--no-fail-fast")
            given += set((self.outside / "given").read_text().split())
            passes.append(passed)
            results |= ran
        assert sorted(given) == self.files()
        assert not all(passes) or results == dict.fromkeys(self.files(), True)

    def run_one(self):
        if self.random.random() < 0.5 and isinstance(self.split, int):
            self.command("run", f"t-{self.random.randrange(self.split)}")
        else:
            self.command("run", "t", "--file", self.random.choice(self.files()))

    def rerun(self):
        if self.latest and self.command("rerun")[0]:
            assert [
                file for file in self.files() if not self.latest.get(file, True) or file in self.owed
            ] == []

    def changed(self):
        passed, ran = self.command("all", "--changed", "main")
        assert not passed or all(ran.get(file) for file in self.edited.intersection(self.files()))

    def pipeline(self):
        runs, plan = self.outside / f"runs-{self.serial}", self.outside / "plan.json"
        self.serial += 1
        count = self.random.randint(1, 3)
        plan.write_text(self.project.run("plan", "--shards", count, "--json").out)
        planned, results = self.files(), {}
        shards = [("all", "--shard", f"{index + 1}/{count}", "--plan", plan) for index in range(count)]
        others = [("rerun", runs, "--plan", plan), ("all", "-j", 1), ("all", "--shard", "1/2")]
        steps = shards + self.random.choices(shards + others, k=2)
        for number, step in enumerate(steps):
            results |= self.command(*step, "--log-dir", runs / str(number))[1]
            self.random.choice([self.flake, self.flake, self.add, self.delete, self.misremember])()
        if self.command("merge", runs, "--plan", plan, "--log-dir", self.outside / "merged")[0]:
            assert all(results.get(file) for file in planned)
        shutil.rmtree(self.outside / "merged")


@pytest.mark.parametrize("seed", SEEDS)
def test_no_history_ends_in_a_false_pass(project, tmp_path, seed):
    history = History(project, tmp_path, seed)
    weights = {"add": 3, "edit": 2, "fix": 3, "delete": 1, "flake": 2, "resplit": 0.5, "commit": 1}
    weights |= {"run_all": 2, "run_one": 2, "rerun": 5, "changed": 1, "pipeline": 0.7}
    weights |= {"misremember": 3, "misbehave": 1, "run_shards": 0.7}
    for step in history.random.choices(list(weights), list(weights.values()), k=30):
        getattr(history, step)()
