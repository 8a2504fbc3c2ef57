"""Real test runners, each with its lane from the manual, through selection, splitting and a partial retry."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

pytestmark = pytest.mark.runners

TESTS = Path(__file__).parents[1]
MANUAL = TESTS.parent / "docs/how-to/run-single-tests.md"

# In each file one test fails once if the file `fail-NAME` exists, and every test notes that it ran.
PYTEST = """
import os, pytest
def step(what):
    print(f"NAME {what}", file=open(os.environ["TRACE"], "a"))
    if what == "odd" and os.path.exists(flag := os.environ["TRACE"] + "-fail-NAME"):
        os.remove(flag)
        assert False
class TestCart:
    @pytest.mark.parametrize("text", ["a+b, (c)::[d]"])
    def test_adds(self, text): step("odd")
def test_plain(): step("plain")
"""
JAVASCRIPT = """
const fs = require("fs");
function step(what) {
  fs.appendFileSync(process.env.TRACE, `NAME ${what}\\n`);
  const flag = `${process.env.TRACE}-fail-NAME`;
  if (what === "odd" && fs.existsSync(flag)) { fs.rmSync(flag); throw new Error("once"); }
}
describe("cart NAME", () => { it('adds a+b, (c) "[d]" $1', () => step("odd")); });
it("plain NAME", () => step("plain"));
"""
BATS = """
step() {
  echo "NAME $1" >>"$TRACE"
  [ $1 != odd ] || ! rm "$TRACE-fail-NAME"
}
@test "adds a+b, (c) [d] {2} \\"e\\" \\$f" { step odd; }
@test "plain" { step plain; }
"""
GO = """
package shop
import ("os"; "testing")
func stepNAME(t *testing.T, what string) {
    trace, _ := os.OpenFile(os.Getenv("TRACE"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
    trace.WriteString("NAME " + what + "\\n")
    if what == "odd" && os.Remove(os.Getenv("TRACE") + "-fail-NAME") == nil { t.Fatal("once") }
}
func TestCart_NAME(t *testing.T) { t.Run("adds a+b, (c) [d]", func(t *testing.T) { stepNAME(t, "odd") }) }
func TestCart_NAME_plain(t *testing.T) { stepNAME(t, "plain") }
"""


@dataclass
class Runner:
    lane: str
    program: str
    # With the places of a folder and a name.
    path: str
    source: str
    # What selects the plain test after `--`.
    arguments: list[str]
    other_files: dict[str, str] = field(default_factory=dict)

    def file(self, name):
        return self.path.format("one" if name in "ab" else "two", name)


NODE = 'const { describe, it } = require("node:test");' + JAVASCRIPT
JEST_FILES = {
    "package.json": "{}",
    "node_modules/jest-junit/index.js": (TESTS / "support/jest_junit.js").read_text(),
}
RUNNERS = {
    "pytest": Runner("pytest", "pytest", "tests/{}/test_{}.py", PYTEST, ["-k", "plain"]),
    "node": Runner("node", "node", "test/{}/{}.test.js", NODE, ["--test-name-pattern=plain"]),
    "jest": Runner("jest", "jest", "src/{}/{}.test.js", JAVASCRIPT, ["-t", "plain"], JEST_FILES),
    "bats": Runner("bats", "bats", "test/{}/{}.bats", BATS, ["--filter", "plain"]),
    "go": Runner(
        "go", "gotestsum", "{}/{}_test.go", GO, ["-run", "plain"], {"go.mod": "module example.com/shop"}
    ),
}


def set_up(project, runner, keys="split = 2\nretries = 1\nretry-delay = 0"):
    """Write the runner's lane from the manual, with more keys."""
    folders = [
        str(Path(sys.executable).parent),
        os.environ.get("DOCKERLANES_TEST_JAVASCRIPT"),
        os.environ["PATH"],
    ]
    path = os.pathsep.join(filter(None, folders))
    if not (program := shutil.which(runner.program, path=path)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{runner.program} is not installed")
    project.env |= {"PATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    table = re.search(rf"(?ms)^\[lanes\.{runner.lane}\]\n.*?\n(?=\n|```)", MANUAL.read_text())[0]
    project.registry(table + keys)
    for name, text in runner.other_files.items():
        project.write(name, text)
    if runner.lane == "jest":
        project.write("node_modules/.bin/jest", f'#!/bin/sh\nexec "{program}" "$@"', 0o755)


@pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)
def test_the_line_in_the_manual_selects_splits_and_retries(runner, project, tmp_path):
    set_up(project, runner)
    trace = tmp_path / "trace"
    project.env["TRACE"] = str(trace)
    for name in "abcd":
        project.write(runner.file(name), runner.source.replace("NAME", name))

    def ran(*arguments, code=0):
        trace.write_text("")
        project.run("run", *arguments, code=code)
        return sorted(trace.read_text().splitlines())

    everything = [f"{name} {what}" for name in "abcd" for what in ("odd", "plain")]
    Path(f"{trace}-fail-c").touch()
    assert ran(runner.lane) == sorted([*everything, "c odd", "c plain"])
    assert sorted(project.outcomes().values()) == ["flaky", "passed"]

    (flaky,) = (lane for lane in project.lanes().values() if lane["outcome"] == "flaky")
    case = max(
        (case for case in flaky["cases"] if case["outcome"] == "flaky"), key=lambda case: len(case["name"])
    )
    selector, lines = case["selector"], (project.root / case["path"]).read_text().splitlines()
    assert re.search("odd|once|rm ", lines[case["line"] - 1])
    assert ran(*shlex.split(case["rerunCommand"])[2:]) == ["c odd"]
    assert len(project.outcomes()) == 1

    assert ran(f"{runner.file('c')}::{selector[:-4]}", code=1) == []
    assert set(ran(str(Path(runner.file("a")).parent), "--", *runner.arguments)) == {"a plain", "b plain"}


@pytest.mark.parametrize(
    ("hook", "code", "retried"), [("throw Error()", 1, None), ("", 0, ["test/b.test.js"])]
)
def test_a_flaky_case_hides_no_failed_hook_of_node(project, hook, code, retried):
    set_up(project, RUNNERS["node"], "split = 1\nretries = 1\nretry-delay = 0\nallow-skips = 'todo'")
    head = 'const { after, describe, test } = require("node:test");'
    suite = f'describe("db", () => {{ after(() => {{ {hook} }}); test("a", () => {{}}) }})'
    project.write("test/a.test.js", f'{head} {suite}; test.todo("later", () => {{ throw Error() }})')
    project.write(
        "test/b.test.js", f'{head} test("b", () => {{ if (process.env.LANE_ATTEMPT == 1) throw Error() }})'
    )
    project.run("all", code=code)
    assert project.lanes()["node-0"]["attempts"][1].get("files") == retried


@pytest.mark.parametrize(
    ("runner", "source"),
    [
        ("bats", 'setup_file() { [ $LANE_ATTEMPT = 2 ]; }\n@test "x" { true; }\n'),
        (
            "node",
            'require("node:test")("orders", async t => {'
            ' if (process.env.LANE_ATTEMPT == 1) throw Error(); await t.test("x", () => {}) })',
        ),
    ],
)
def test_a_failure_before_the_tests_is_cleared_once_they_pass(project, runner, source):
    set_up(project, RUNNERS[runner], "retries = 1\nretry-delay = 0")
    project.write(RUNNERS[runner].file("a"), source)
    project.run("all")
    assert project.outcomes() == {runner: "flaky"}


def test_a_part_in_which_pytest_finds_no_test_passes_if_another_has_one(project):
    set_up(project, RUNNERS["pytest"], "split = 3\nallow-skips = ['*absent_module*']")
    project.write("tests/test_empty.py")
    project.write("tests/test_gpu.py", "import pytest\npytest.importorskip('absent_module')")
    project.write("tests/test_real.py", "def test_a(): pass")
    project.run("all")
    project.write("tests/test_real.py")
    assert "no test case passed in any part" in project.run("all", code=1).err
    project.write("tests/test_real.py", "import pytest\npytest.skip('by mistake', allow_module_level=True)")
    assert "allow-skips" in project.run("all", code=1).err


def test_no_go_test_is_left_out_in_silence(project):
    set_up(project, RUNNERS["go"], "split = 3")
    head = 'package shop\nimport "testing"\n'
    suite = 'type S struct{}\nfunc TestSuite(t *testing.T) { t.Run("TestA", S{}.TestA); t.Run("TestB", S{}.TestB) }'
    project.write("s/suite_test.go", head + suite)
    project.write("s/a_test.go", head + "func (S) TestA(t *testing.T) {}\nfunc TestPlain(t *testing.T) {}")
    project.write("s/b_test.go", head + "func (S) TestB(t *testing.T) {}")
    project.run("all")
    project.run("run", "s/a_test.go")
    assert "TestSuite/TestA" in [case["name"] for lane in project.lanes().values() for case in lane["cases"]]

    project.write("s/db_test.go", f"//go:build integration\n\n{head}func TestDB(t *testing.T) {{}}")
    assert "needs -tags=integration" in project.run("all", code=1).err
    project.run("all", env={"GOFLAGS": "-tags=integration"})
