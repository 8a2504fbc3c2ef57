"""Facts about the machine: whether it is CI, and its architecture."""

from collections.abc import Mapping


def in_ci(environ: Mapping[str, str]) -> bool:
    return environ.get("CI", "").lower() not in ("", "0", "false")


def architecture(machine: str) -> str:
    """Return Docker's name for what `uname -m` prints."""
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
