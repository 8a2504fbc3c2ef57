"""Tells whether a failed attempt may have made a check that shows only in its exit status.

A failed case hides the result of such a check, and a retry of some files would not repeat it.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dockerlanes.evidence.declarations import read_source
from dockerlanes.util.user_patterns import as_shown

# A coverage threshold counts even if it was met, since some of the files would miss it.
_IN_OUTPUT = re.compile(
    r"Required test coverage of|Coverage failure:|coverage threshold for|does not meet (?:\S+ )?threshold"
    r"|expected minimum coverage|WARNING: DATA RACE|race detected |found unexpected goroutines"
    r"|ERROR: \w+Sanitizer|occurred outside of examples|Unhandled (?:Errors|Rejection)|not a part of any test"
    r"|PHPUnit test runner (?:warning|error)|(?:Unraisable|UnhandledThread)ExceptionWarning"
    r"|, in pytest_(?:sessionfinish|terminal_summary|unconfigure)\b|, in _ensure_unconfigure\b"
)
# A threshold, or code that runs once after all the tests, in a command or in a runner's configuration.
_DECLARED = re.compile(
    r"fail-under|max[-_]warnings|\.(?:exitstatus|testsfailed)\b"
    r"|\bpytest_(?:sessionfinish|unconfigure|runtestloop|cmdline_main)\b"
    r"|coverageThreshold|check-coverage|\bthresholds\b|--test-coverage-(?:lines|branches|functions)"
    r"|(?i:global-?(?:setup|teardown))|minimum_coverage|\bafter\W+:suite\b"
)
_PYTEST_PLUGINS = re.compile(r"\bpytest_plugins\b[^=\n]*=\s*(?:[(\[][^)\]]*|.*)|(?<![\w-])-p[ =]\s*[\w.]+")
_TEST_MAIN = re.compile(r"^func TestMain\(", re.MULTILINE)


def may_hide_a_check(
    root: Path, output: str, commands: str, configuration: Sequence[str], failed_files: Sequence[str]
) -> bool:
    """`output` is the end of what the command printed, and `configuration` lists its runner's files."""
    if _IN_OUTPUT.search(as_shown(output)):
        return True
    texts = {"": commands} | {path: read_source(root / path) for path in configuration}
    plugins = [read_source(root / each) for path, text in texts.items() for each in _plugin_files(path, text)]
    if any(map(_DECLARED.search, [*texts.values(), *plugins])):
        return True
    # In a package whose tests passed, the failure of its TestMain is a case of the report.
    packages = {posixpath.dirname(path) for path in failed_files if path.endswith(".go")}
    sources = (file for package in packages for file in (root / package).glob("*_test.go"))
    return any(_TEST_MAIN.search(read_source(file)) for file in sources)


def _plugin_files(path: str, text: str) -> Iterator[str]:
    """List where the project may have the pytest plugins that a file or a command names."""
    for module in re.findall(r"\w[\w.]*", " ".join(_PYTEST_PLUGINS.findall(text))):
        for folder in {"", "src", posixpath.dirname(path)}:
            start = posixpath.join(folder, *module.split("."))
            yield from (f"{start}.py", f"{start}/__init__.py")
