"""Where the log of a build, or of another phase, is kept."""

import re
from pathlib import Path


def phase_log(folder: Path, phase: str) -> Path:
    # No lane's name can start with an underscore.
    return folder / f"_{re.sub(r'[^A-Za-z0-9._-]', '-', phase)[-200:]}.log"
