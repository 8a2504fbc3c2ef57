"""Refuses a script with a pipeline in an image whose shell would hide the pipeline's failures."""

import re
from collections.abc import Iterator

NO_PIPEFAIL = (
    "`run` has a pipeline, and the image has no shell with pipefail, so a failure in it would be missed: "
    "install bash in the image, or write to a file in place of the pipe"
)
REFUSED_STATUS = 125
REFUSE = f"echo '{NO_PIPEFAIL}'; (exit {REFUSED_STATUS})"

# An escape, single quotes, a comment, a plain ${…}, or a here-document with the rest of its first line.
_TEXT = re.compile(
    r"""\\. | '[^']*' | (?<![^\s;]) \#[^\n]* | \$\{[^{}()]*\}
    | <<-?\s*\\?['"]?(?P<end>\w+)['"]? (?P<rest>[^\n]*) \n (?:.*?\n)?? \t*(?P=end)$""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)
_IN_QUOTES = re.compile(r"\\.|\$\(|.", re.DOTALL)
_CASE_PATTERNS = re.compile(r"(?:\bcase\s+\S+\s+in\s|;;)\s*\(?[^()\n;]*\)")
_PIPE = re.compile(r"(?<![|>])\|(?!\|)")


def has_pipeline(script: str) -> bool:
    """Tell whether a script has a `|` that is not quoted, in a comment, or between the patterns of a `case`."""
    return "|" in script and bool(_PIPE.search(_CASE_PATTERNS.sub(" ", "".join(_code_in(script)))))


def _code_in(script: str) -> Iterator[str]:
    """Yield the script with an `x` for whatever the shell takes as text."""
    # The characters that will close the quotes and substitutions that are open.
    closers, place = [""], 0
    while place < len(script):
        quoted = closers[-1] == '"'
        match = (_IN_QUOTES if quoted else _TEXT).match(script, place)
        token = match[0] if match else script[place]
        place += len(token)
        if token == closers[-1]:
            closers.pop()
        elif token in ('"', "`", "$(" if quoted else "("):
            closers.append(")" if token.endswith("(") else token)
        if quoted or not match:
            yield "x" if quoted else token
        elif match["end"]:
            yield from _code_in(match["rest"])
        elif not token.startswith("#"):
            yield "x"
