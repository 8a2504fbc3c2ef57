"""Matches the patterns of `expect-cases` and `allow-skips` against test cases."""

import re
from collections.abc import Callable, Sequence
from fnmatch import translate
from typing import TypeVar

from dockerlanes.evidence.junit_cases import ReportedCase
from dockerlanes.model.results import PASSING, Case

# The most cases that an attempt stores. One that has this many may have passed others too.
CASE_LIMIT = 250_000
_DETAILED_CASES = 100


_Case = TypeVar("_Case", Case, ReportedCase)


def detailed_cases(cases: Sequence[_Case]) -> list[_Case]:
    """Choose the cases whose failure's text and place are kept: the first that failed, and the first flaky ones."""
    by_outcome = ([case for case in cases if case.outcome == outcome] for outcome in ("failed", "flaky"))
    return [case for found in by_outcome for case in found[:_DETAILED_CASES]]


def missing_cases(patterns: Sequence[str], cases: Sequence[Case | ReportedCase]) -> list[str]:
    """Return the patterns that no passed case matches. A pattern that is some case's exact name is no glob."""
    patterns, excluded = split_patterns(patterns)
    if not patterns:
        return []
    cases = [case for case in cases if not any(map(excluded, names_of(case)))]
    known = {name for case in cases for name in names_of(case)}
    passed = {name for case in cases if case.outcome in PASSING for name in names_of(case)}
    return [
        pattern
        for pattern in patterns
        if not (pattern in passed if pattern in known else any(map(matcher([pattern]), passed)))
    ]


def split_patterns(entries: Sequence[str]) -> tuple[list[str], Callable[[str], bool]]:
    """Return the plain patterns, and a test of whether a `!` entry leaves a text out."""
    excluded = matcher([entry[1:] for entry in entries if entry.startswith("!")])
    return [entry for entry in entries if not entry.startswith("!")], excluded


def names_of(case: Case | ReportedCase) -> tuple[str, str]:
    return case.name, f"{case.classname}.{case.name}"


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether a text matches any of the globs."""
    exact = frozenset(patterns)
    # Brackets are also tried as themselves, so that test_login[*] finds pytest's parameters.
    globs = {
        translate(form)
        for pattern in patterns
        if re.search(r"[*?[]", pattern)
        for form in (pattern, pattern.replace("[", "[[]"))
    }
    match = re.compile("|".join(globs) or "(?!)").match
    return lambda text: text in exact or match(text) is not None
