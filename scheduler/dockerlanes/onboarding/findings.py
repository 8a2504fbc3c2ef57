"""The results of `doctor`'s checks, and how they are printed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from dockerlanes.util.text import plain, plural

_STATE_WIDTH, _SUBJECT_WIDTH = 9, 13


@dataclass(frozen=True)
class Finding:
    subject: str
    # `problem` means that `dockerlanes all` could not pass.
    state: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str = ""

    @classmethod
    def missing(cls, subject: str, detail: str, remedy: str, *, needed: bool) -> "Finding":
        return cls(subject, "problem" if needed else "warning", detail, remedy)


def render(findings: Sequence[Finding]) -> str:
    lines = []
    for finding in findings:
        state = finding.state.upper() if finding.state == "problem" else finding.state
        remedy = finding.remedy and f"→ {plain(finding.remedy)}"
        text = "\n".join(filter(None, [plain(finding.detail), remedy]))
        indented = text.replace("\n", "\n" + " " * (_STATE_WIDTH + _SUBJECT_WIDTH))
        lines.append(f"{state:<{_STATE_WIDTH}}{finding.subject:<{_SUBJECT_WIDTH}}{indented}")
    states = [finding.state for finding in findings]
    tally = [plural(states.count(state), state) for state in ("problem", "warning") if state in states]
    return "\n".join([*lines, "", f"{' and '.join(tally)}." if tally else "All is well."])
