"""A small test runner in sh that writes JUnit, for lanes on the host and in busybox."""

# A test file calls `check NAME COMMAND...`, `skip NAME`, and `finish` to stop the runner.
RUNNER = r"""
status=0 cases=
add() {
    cases="$cases<testcase classname='${class:-$file}' file='$file' name='$1' time='${seconds:-0.001}'>$2</testcase>"
}
check() {
    name=$1; shift
    if "$@"; then add "$name"; else add "$name" '<failure message="no"/>'; status=1; return 1; fi
}
skip() { add "$1" '<skipped/>'; }
finish() { echo "<testsuite>$cases</testsuite>" > "$LANE_ARTIFACTS/junit.xml"; exit $status; }
for file; do echo "$file" >> "$LANE_ARTIFACTS/ran"; seconds=; . "./$file"; done
finish
"""


def ran(project, lane, attempt=1):
    """List the files that an attempt of the latest run started."""
    return (project.artifacts(lane, attempt) / "ran").read_text().split()
