"""Decides from an attempt's last output whether a provider had a transient error."""

import re
from collections.abc import Iterable
from itertools import dropwhile, takewhile
from typing import Literal

from dockerlanes.util.text import ESCAPES

TransientError = Literal["rate-limit", "overload", "connection"]

LAST_LINES = 100


def _status(codes: str) -> str:
    """Return a pattern for these numbers where the words around them make them an HTTP status."""
    before = r"(?:\bhttp(?:/[\d.]{1,3})?|status(?:[ _]?code)?|\bcode|error|response|responded with)"
    return rf"{before}[\"']?[ :=\[(\"']{{1,4}}(?:{codes})(?![\w%/-]|[.:,]\d| ?(?:ms|bytes|tests|of)\b)"


_PATTERNS: dict[TransientError, str] = {
    "rate-limit": _status("429")
    + r"|too many requests|toomanyrequests|\bratelimit(?:ed)?(?:error|exception|exceeded)"
    r"|\brate[ _-]?limit(?:ed\b|[ _](?:error|exceeded|reached|hit)\b)"
    r"|\b(?:exceed(?:ed|s)?|hit|reached) (?:\S{1,20} ){0,4}rate limit"
    r"|\b(?:error|failed)\W{1,4}rate[ _-]limit\b(?![\w -]{2})|^rate[ _-]limit\W{0,3}$"
    r"|\bresource_?exhausted\b|\bthrottlingexception|\brate exceeded|\b429\W{1,3}rate[ _-]?limit",
    "overload": _status("50[234]|529")
    + r"|\boverloaded_?error|\b(?:is|are|currently|temporarily|server|model|api|503|529) overloaded\b"
    r"|\b(?:is|are|currently|temporarily|model) (?:at|over) capacity\b"
    r"|(?:^|[:\"'] ?)overloaded\b"
    r"|\bservice ?(?:temporarily )?unavailable|\bbad gateway|\bgateway time-?out|\b503 unavailable",
    "connection": r"\be(?:connreset|connrefused|connaborted|timedout|ai_again|hostunreach|netunreach|notfound)\b"
    r"|gateway closed \(1000 normal closure\)|\bund_err_(?:socket|connect_timeout)|socket hang up|\bfetch failed"
    r"|\bconnection (?:reset|refused|aborted|timed out|error)\b|\bremotedisconnected"
    r"|\b(?:api)?connect(?:ion)?(?:reset|refused|aborted)?(?:error|timeout)(?::|\(|$)"
    r"|\bapitimeouterror|\bserver disconnected|\bcurl: \((?:6|7|35|52|55|56)\)|could not resolve host"
    r"|temporary failure in name resolution|network is unreachable|no route to host"
    r"|tls handshake timeout|\bdial tcp .{0,200}(?:i/o timeout|no such host)",
}

# Lines that name a test or quote source code, and so say nothing of what happened.
_NO_EVIDENCE = (
    r"^(?:(?:not )?ok \d|[✓✔√▶✖]|# subtest|=== run|--- (?:pass|skip|fail)|pass(?:ed)?\b|at |file \")"
    r"|^(?:except|import|from|def|class|with|raise) |\bpassed(?: +\[ *\d+%\])?$|\.\.\. ok$"
)
_ASSERTION = (
    r"^(?:e +)?assert |^(?:[\w.]{1,80}[.:] ?|e +)?assertion ?(?:failed)?(?:error|failed)\b"
    r"|^(?:error: )?expect\(|^(?:error: |fail(?:ed)?: )?expected\b|^error: +not equal"
)
# It says that the account is out of money, though it comes with status 429.
_PERMANENT = "insufficient_quota"


def find_transient_error(tail: str) -> TransientError | None:
    """Classify the last thing that went wrong: a later assertion failure overrules an earlier error."""
    lines = [line for line in ESCAPES.sub("", tail).lower().splitlines() if line.strip()]
    newest_first = lines[: -LAST_LINES - 1 : -1]
    # pytest prints captured logs after the exception, so its `E` lines come first.
    raised = list(takewhile(_is_raised, dropwhile(lambda line: not _is_raised(line), newest_first)))
    if any(re.search(_ASSERTION, line) for line in raised):
        return next(filter(None, map(_kind_of, raised)), None)
    return _last_error(line.strip() for line in raised + newest_first)


def _is_raised(line: str) -> bool:
    return line.startswith("e  ")


def _last_error(newest_first: Iterable[str]) -> TransientError | None:
    # Node's TAP names the kind of error below its message.
    in_assertion = False
    for line in newest_first:
        if _PERMANENT in line:
            return None
        if re.search(_NO_EVIDENCE, line):
            continue
        if kind := _kind_of(line):
            return kind
        in_assertion = in_assertion or line == "code: 'err_assertion'"
        if line.startswith("error:") if in_assertion else re.search(_ASSERTION, line):
            return None
    return None


def _kind_of(line: str) -> TransientError | None:
    return next((kind for kind, pattern in _PATTERNS.items() if re.search(pattern, line)), None)
