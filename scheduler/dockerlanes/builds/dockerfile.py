"""Reads a Dockerfile."""

import re
from collections.abc import Mapping
from pathlib import Path


def base_images(dockerfile: Path, arguments: Mapping[str, str]) -> list[str]:
    """The references in its FROM lines, as far as they are known without building."""
    text = re.sub(
        r"\\\s*\n", " ", dockerfile.read_text("utf-8-sig", "replace") if dockerfile.is_file() else ""
    )
    values: dict[str, str] = {}
    stages = {"scratch"}
    bases: list[str] = []

    def value_of(match: re.Match[str]) -> str:
        return values.get(match[1] or match[3]) or match[2] or "$"

    for instruction, rest in re.findall(r"(?im)^\s*(ARG|FROM)\s+(.+)$", text):
        words = [
            word
            for word in re.sub(r"\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)", value_of, rest).split()
            if word[:2] != "--"
        ]
        if instruction.upper() == "FROM" and words:
            bases.append("$" if words[0].lower() in stages else words[0])
            stages.update(name.lower() for name in words[2:3])
        elif not bases:
            for name, _, default in (word.partition("=") for word in words):
                values[name] = arguments.get(name, default.strip("\"'"))
    return [base for base in dict.fromkeys(bases) if "$" not in base]
