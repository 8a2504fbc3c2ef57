"""A case and arguments reach a command in a container and in a pod as they were typed."""

import pytest

pytestmark = pytest.mark.docker


def test_the_case_and_the_arguments_arrive_unchanged(project, reference, busybox):
    project.write("a.t")
    project.write(
        "runner.sh",
        """
        printf '<%s>' "$LANE_CASE" "$NAMED" "$@"
        echo "<testsuite><testcase name='$LANE_CASE'/></testsuite>" >"$LANE_ARTIFACTS/junit.xml"
        """,
    )
    project.registry(f"""
        [templates.t]
        image = "{reference(busybox)}"
        copy = ["runner.sh"]
        files = "a.t"
        junit = "junit.xml"
        env.NAMED = "${{LANE_CASE}}"
        [lanes]
        script = {{ extends = "t", run = 'sh runner.sh "$@"' }}
        list = {{ extends = "t", run = ["sh", "runner.sh"] }}
    """)
    arguments = ["a 'b' | $(HOME) $$", "", "line\né"]
    project.run("run", "a.t::x $(y) [z]", "--", *arguments)
    printed = "".join(f"<{each}>" for each in ["x $(y) [z]"] * 2 + arguments)
    assert project.log("script") == project.log("list") == printed
