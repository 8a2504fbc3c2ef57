"""What `doctor` prints."""

from collections.abc import Sequence

from dockerlanes.onboarding.findings import Finding
from dockerlanes.text import counted, plain

_STATE_WIDTH, _SUBJECT_WIDTH = 9, 13


def render(findings: Sequence[Finding]) -> str:
    lines = []
    for finding in findings:
        state = finding.state.upper() if finding.state == "problem" else finding.state
        text = "\n".join(
            filter(None, [plain(finding.detail), finding.remedy and f"→ {plain(finding.remedy)}"])
        )
        indented = text.replace("\n", "\n" + " " * (_STATE_WIDTH + _SUBJECT_WIDTH))
        lines.append(f"{state:<{_STATE_WIDTH}}{finding.subject:<{_SUBJECT_WIDTH}}{indented}")
    states = [finding.state for finding in findings]
    tally = [counted(states.count(state), state) for state in ("problem", "warning") if state in states]
    return "\n".join([*lines, "", f"{' and '.join(tally)}." if tally else "All is well."])
