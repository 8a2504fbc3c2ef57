"""The `run` line of each test runner. Each takes files, one case and arguments, and writes a JUnit report."""

PYTEST = 'pytest $LANE_FILES${LANE_CASE:+"::$LANE_CASE"} --junitxml "$LANE_ARTIFACTS/junit.xml" "$@"'

NODE = """\
node --test --test-reporter=spec --test-reporter-destination=stdout \\
  --test-reporter=junit --test-reporter-destination="$LANE_ARTIFACTS/junit.xml" \\
  ${LANE_CASE:+"--test-name-pattern=$LANE_CASE_PATTERN"} "$@" $LANE_FILES
"""

JEST = """\
npx jest --reporters=default --reporters=jest-junit --runTestsByPath $LANE_FILES \\
  ${LANE_CASE:+-t "$LANE_CASE_PATTERN"} "$@"
"""
JEST_ENV = {
    "JEST_JUNIT_OUTPUT_DIR": "${LANE_ARTIFACTS}",
    "JEST_JUNIT_ADD_FILE_ATTRIBUTE": "true",
    "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS": "true",
}

VITEST = """\
npx vitest run --reporter=default --reporter=junit --outputFile.junit="$LANE_ARTIFACTS/junit.xml" \\
  $LANE_FILES ${LANE_CASE:+-t "$LANE_CASE_PATTERN"} "$@"
"""

MOCHA = """\
npx mocha --reporter xunit --reporter-option output="$LANE_ARTIFACTS/junit.xml" \\
  $LANE_FILES ${LANE_CASE:+--grep "$LANE_CASE_PATTERN"} "$@"
"""
# Mocha adds the `spec` of its settings to the files that it is given, so each part would run them all.
MOCHA_ONLY_LANE_FILES = """--ignore "!{$(printf %s, $LANE_FILES)}\""""

GO = r"""tests=$(sed -nE 's/^func ((Test|Example|Fuzz)[^(]*)\(.*/\1/p' $LANE_FILES | paste -sd'|' -)
packages=$(for file in $LANE_FILES; do dirname "./$file"; done | sort -u)
gotestsum --junitfile "$LANE_ARTIFACTS/junit.xml" -- $packages -count=1 -run "${LANE_CASE_PATTERN:-^($tests)\$}" "$@"
"""
