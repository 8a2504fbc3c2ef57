"""Spells a test case as the CASE of `FILE::CASE`, and tells which reported cases a CASE asks for."""

import posixpath
import re

from dockerlanes.evidence.junit_cases import ReportedCase

JAVASCRIPT = re.compile(r".*\.[cm]?[jt]sx?", re.DOTALL)
# pytest-xdist adds a test's group to its name.
_XDIST_GROUP = re.compile(r"@[^\]]*\Z")


def selector_of(case: ReportedCase, file: str) -> str:
    """Return the CASE that runs this case: what follows the file in pytest's id, and else the case's name."""
    if file.endswith(".py"):
        module = posixpath.basename(file).removesuffix(".py")
        _, found, classes = f".{case.classname}.".rpartition(f".{module}.")
        return "::".join([*(classes.split(".")[:-1] if found else ()), _XDIST_GROUP.sub("", case.name)])
    # Node reaches a subtest only by running its parent.
    return case.suites[0] if case.maybe_subtest else case.name.strip()


def is_asked_for(case: ReportedCase, file: str, asked: str) -> bool:
    """Tell whether CASE names this case, or a class, suite or parametrized test that it is part of."""
    names = {selector_of(case, file), case.name.strip()}
    if file.endswith(".go"):
        asked = asked.replace(" ", "_")
    elif JAVASCRIPT.fullmatch(file):
        names.update(case.suites, [" ".join([*case.suites, case.name])])
        # jest-junit puts the titles of the `describe` blocks before the test's own.
        if case.name == case.classname and case.name.endswith(f" {asked}"):
            return True
    return asked in names or any(
        name.startswith(tuple(asked + each for each in ("[", "(", "/", "::"))) for name in names
    )
