"""What `doctor` finds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    subject: str
    # `problem` means that `dockerlanes all` could not pass.
    state: Literal["ok", "warning", "problem"]
    detail: str
    remedy: str = ""

    @classmethod
    def lack(cls, subject: str, detail: str, remedy: str, *, needed: bool) -> "Finding":
        return cls(subject, "problem" if needed else "warning", detail, remedy)
