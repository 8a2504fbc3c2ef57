import re
import subprocess
import tomllib

import pytest

from dockerlanes.evidence.declarations import fill_files
from dockerlanes.evidence.junit_cases import ReportedCase
from dockerlanes.evidence.selectors import is_asked_for, selector_of
from dockerlanes.registry.commands import arguments_problem, case_problem, case_variables, with_arguments
from dockerlanes.registry.lanes import Lane

METHOD = ReportedCase("test_b[x.y, ::z]", "tests.test_a.TestA.TestB")
JEST = ReportedCase("cart adds one", "cart adds one")


@pytest.mark.parametrize(
    ("file", "case", "selector", "others", "typos"),
    [
        (
            "tests/test_a.py",
            METHOD,
            "TestA::TestB::test_b[x.y, ::z]",
            ["TestA", "test_b"],
            ["Test", "test_", "*"],
        ),
        ("a/test_a.py", ReportedCase("test_b[u@h]@db", "test_a"), "test_b[u@h]", ["test_b"], ["test_b[u"]),
        ("a_test.go", ReportedCase("TestA/b_c", "shop"), "TestA/b_c", ["TestA", "TestA/b c"], ["TestA/b"]),
        ("a.test.js", JEST, "cart adds one", ["adds one"], ["cart adds", "dds one"]),
        ("a.test.js", ReportedCase("b", "test", suites=("a",)), "b", ["a", "a b"], ["test"]),
        ("a.test.js", ReportedCase("b", "test", suites=("a",), maybe_subtest=True), "a", [], []),
    ],
)
def test_a_case_answers_to_its_selector_and_to_no_typo(file, case, selector, others, typos):
    assert selector_of(case, file) == selector
    assert [each for each in (selector, *others, *typos) if is_asked_for(case, file, each)] == [
        selector,
        *others,
    ]


def test_the_pattern_matches_only_the_name():
    name = r"a.b* (c|d) [e]{2} \ ^$+?"
    pattern = case_variables(name, "a.test.js")["LANE_CASE_PATTERN"]
    assert [bool(re.search(pattern, each)) for each in (name, f"in {name}", f"{name}x", "d")] == [1, 1, 0, 0]


def test_a_case_is_tied_to_the_only_file_that_declares_it(project):
    sources = {
        "go.mod": "module example.com/shop",
        "a_test.go": "func TestA(t *testing.T) {}\nfunc TestMain(m *testing.M) {}",
        "api/b_test.go": "func TestA(t *testing.T) {}",
        "a.test.js": "describe('cart', () => { it('works', f); it(\"it's\\\" own\", f); it('twice', f) })",
        "b.test.js": "describe('pay', () => { it('works', f); it(name, f) }); test(name, f)",
    }
    for path, text in sources.items():
        project.write(path, text)
    expected = [
        (ReportedCase("TestA/sub", "example.com/shop"), "a_test.go"),
        (ReportedCase("TestA", "example.com/shop/api"), "api/b_test.go"),
        (ReportedCase("TestA", "example.com/shop/other"), None),
        (ReportedCase("TestMain", "example.com/shop"), None),
        (ReportedCase("works", "test", suites=("cart",)), "a.test.js"),
        (ReportedCase("works", "test", suites=("pay",)), "b.test.js"),
        (ReportedCase("works", "test", suites=("computed",)), None),
        (ReportedCase("computed", "test", suites=("pay",)), "b.test.js"),
        (ReportedCase("twice", "test"), None),
        (ReportedCase("twice", "test"), None),
        (ReportedCase("cart it's\" own", "cart it's\" own"), "a.test.js"),
        (ReportedCase("pay works", "pay works"), "b.test.js"),
    ]
    fill_files([case for case, _ in expected], list(sources), project.root)
    assert [case.file for case, _ in expected] == [file for _, file in expected]


def lane(run):
    return Lane.model_validate({"name": "a", "family": "a", "run": run, "junit": "j.xml"})


def suggested(problem):
    return lane(tomllib.loads(re.search(r"(?s)run = .*?(?=\nor, |\Z)", problem)[0])["run"])


@pytest.mark.parametrize(
    ("run", "refused"),
    [
        ('printf "<%s>" "$@"', False),
        (["printf", "<%s>"], False),
        (["printf", "<%s>", "$@"], False),
        (["sh", "-ec", 'printf "<%s>" "$@"'], False),
        (["sh", "-c", 'printf "<%s>" "$@"', "name"], False),
        (["sh", "-c", "printf '<%s>'"], True),
        ("printf '<%s>' $LANE_FILES | cat", True),
        (": '$@' \\$@\nprintf '<%s>' # not \"$@\"", True),
    ],
)
def test_arguments_arrive_unchanged_or_the_suggested_line_makes_them(run, refused):
    problem = arguments_problem(lane(run), 2)
    assert bool(problem) == refused
    command = with_arguments((suggested(problem) if problem else lane(run)).run, ["a 'b' $c", ""])
    words = ["sh", "-c", command] if isinstance(command, str) else command
    assert subprocess.run(words, capture_output=True, text=True, check=True).stdout == "<a 'b' $c><>"


@pytest.mark.parametrize("run", ['set -- $LANE_FILES; pytest "$@"', 'pytest "$1"'])
def test_arguments_that_would_be_lost_are_refused(run):
    assert arguments_problem(lane(run), 2)


@pytest.mark.parametrize(
    ("run", "fixed"),
    [
        ("pytest -q $LANE_FILES -x", 'pytest -q $LANE_FILES${LANE_CASE:+"::$LANE_CASE"} -x'),
        ("npx jest $LANE_FILES", 'npx jest ${LANE_CASE:+-t "$LANE_CASE_PATTERN"} $LANE_FILES'),
        (["./other.sh", "a b"], "./other.sh 'a b' ${LANE_CASE:+\"$LANE_CASE\"}"),
    ],
)
def test_a_command_that_ignores_the_case_is_told_its_line(run, fixed, tmp_path):
    (tmp_path / "reads.sh").write_text('echo "$LANE_CASE"')
    assert suggested(case_problem(lane(run), tmp_path)).run == fixed
    assert case_problem(lane(fixed), tmp_path) is case_problem(lane("sh ./reads.sh"), tmp_path) is None
