"""Names in $LANE_FILES that the shell or a test runner would misread."""

import pytest

from dockerlanes.evidence.declarations import absent_files
from dockerlanes.evidence.focused import Scope
from dockerlanes.evidence.judge import judge
from dockerlanes.evidence.junit import read_report
from dockerlanes.onboarding.starter import run_lines
from dockerlanes.registry.commands import misread_file


@pytest.mark.parametrize(
    ("command", "path", "misread"),
    [
        (run_lines.NODE, "app/[id]/a.test.js", True),
        (run_lines.NODE, "app/{a,b}.test.js", True),
        (run_lines.NODE, "app/(shop)/$id.test.js", False),
        (run_lines.NODE, "app/a b.test.js", True),
        (f"IFS=$(printf '\\n'); {run_lines.NODE}", "app/a b.test.js", False),
        (run_lines.MOCHA, "app/a b.test.js", True),
        (run_lines.JEST, "app/[id]/a.test.js", False),
        ("npx jest $LANE_FILES", "app/(shop)/a.test.js", True),
        ("npx playwright test ${LANE_FILES}", "app/+page.test.js", True),
        ("npm test -- $LANE_FILES", "app/(shop)/a.test.js", True),
        ("npm test -- --runTestsByPath $LANE_FILES", "app/(shop)/a.test.js", False),
        (run_lines.PYTEST, "tests/test_é[1].py", False),
        ('echo $LANE_FILES; pytest "@$LANE_FILES_LIST"', "tests/a b.py", False),
    ],
)
def test_a_name_that_would_be_misread_is_found(project, command, path, misread):
    project.registry(f"lanes.a.files = 'app'\nlanes.a.run = '''\n{command}\n'''")
    project.write("package.json", '{"scripts": {"test": "jest"}}')
    files = [path, "app/x/a.test.js"]
    assert misread_file(project.load().lanes["a"], files, project.root) == (path if misread else None)


@pytest.mark.parametrize(
    ("cases", "passes"),
    [
        (["name='loads'"], True),
        (["file='a.test.js' name='x'"], False),
        (["file='a.test.js' name='x'", "file='[id]/b.test.js' name='y'"], True),
        (["name='renders'", "name='computed 1'"], False),
        (["name='renders'", "name='renders'"], True),
        (["name='renders'", "name='loads'"], True),
    ],
)
def test_the_report_must_show_a_file_with_an_unusual_name(project, cases, passes):
    files = {
        "a.test.js": "it('renders', f)",
        "[id]/b.test.js": "it('renders', f); it('loads', f)",
        "c.test.js": "",
    }
    for path, text in files.items():
        project.write(path, text)
    report = project.write(
        "j.xml", f"<testsuite>{''.join(f'<testcase {each}/>' for each in cases)}</testsuite>"
    )

    def problem(takes_files):
        scope = Scope(project.root, [*files], [*files], None, lambda: [*files], bool, lambda: takes_files)
        return judge({"j.xml": [report]}, [], [], scope=scope).problem

    assert problem(True) is None if passes else "no test of [id]/b.test.js" in problem(True)
    assert problem(False) is None


@pytest.mark.parametrize(
    ("names", "absent"), [(["one"], {"b.test.js"}), (["one", "two"], set()), (["one", "computed"], set())]
)
@pytest.mark.parametrize("source", ["check('two')", "test(`shows ${id}`, f); check('two')"])
def test_a_file_whose_tests_are_declared_in_another_way_is_known_by_their_names(
    project, source, names, absent
):
    files = {"a.test.js": "check('one')", "b.test.js": source}
    for path, text in files.items():
        project.write(path, text)
    report = project.write(
        "j.xml", "<testsuite>" + "".join(f"<testcase name='{each}'/>" for each in names) + "</testsuite>"
    )
    assert absent_files(read_report(report).cases, [*files], project.root) == absent
