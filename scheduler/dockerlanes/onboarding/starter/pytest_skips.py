"""Finds the skips that a pytest suite makes on purpose, whatever its services and variables are."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator

from dockerlanes.evidence.judge import skip_pattern

_FIXED_FACTS = {"sys.version_info", "sys.platform", "os.name", "platform.system"}
_SKIPS = {"skip", "skipif", "importorskip", "skipIf", "skipUnless", "skipTest"}


def intended_skips(sources: Iterable[str]) -> list[str]:
    """List `allow-skips` patterns for the marks that always skip, or that ask only for a Python or a system."""
    intended, others = dict[str, None](), set[str]()
    for call, is_decorator in (each for source in sources if "skip" in source for each in _calls(source)):
        name = ast.unparse(call.func)
        if name.rpartition(".")[2] not in _SKIPS:
            continue
        values = [*(each.value for each in call.keywords if each.arg == "reason"), *call.args[-1:]]
        reason = values[0].value if values and isinstance(values[0], ast.Constant) else None
        if not isinstance(reason, str) or "*" in reason or not re.search(r"\w", reason):
            continue
        is_fixed = name.endswith("mark.skip") or (name.endswith("mark.skipif") and _is_fixed(call.args))
        # A mark that is not a decorator may be applied under any condition.
        if is_decorator and is_fixed:
            intended[skip_pattern(reason.strip())] = None
        else:
            others.add(skip_pattern(reason.strip()))
    return [pattern for pattern in intended if pattern not in others]


def _calls(source: str) -> Iterator[tuple[ast.Call, bool]]:
    """Yield each call, and whether it is a decorator."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    # The tests may be written for a later Python.
    except (SyntaxError, ValueError):
        return
    nodes = list(ast.walk(tree))
    decorators = {each for node in nodes for each in getattr(node, "decorator_list", ())}
    yield from ((node, node in decorators) for node in nodes if isinstance(node, ast.Call))


def _is_fixed(conditions: list[ast.expr]) -> bool:
    """Tell whether there are conditions, and they depend on nothing but the Python version and the system."""
    for condition in conditions:
        nodes = list(ast.walk(condition))
        facts = sum(isinstance(node, ast.Attribute) and ast.unparse(node) in _FIXED_FACTS for node in nodes)
        # Each fact has one name in it, so any further name is something else.
        if not facts or facts != sum(isinstance(node, ast.Name) for node in nodes):
            return False
    return bool(conditions)
