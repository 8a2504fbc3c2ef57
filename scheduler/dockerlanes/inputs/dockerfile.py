"""Reads a Dockerfile's instructions, and finds the images that they name."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from dockerlanes.util import tree


def is_dockerfile(path: str) -> bool:
    return bool(
        re.search(
            r"(?i)(^|[/.])(docker|container)file(?!.*\.(dockerignore|py|md|[jt]s|go)$)([._-][^/]*)?$", path
        )
    )


def instructions(dockerfile: Path) -> str:
    """Read a Dockerfile with each instruction on one line."""
    text = dockerfile.read_text("utf-8-sig", "replace") if dockerfile.is_file() else ""
    # A comment does not continue, and Docker drops comments and blank lines inside an instruction.
    return re.sub(r"(?m)^([ \t]*#.*)|\\[ \t]*\n(?:[ \t]*(?:#.*)?\n)*", r"\1", text)


def base_images(dockerfile: Path, arguments: Mapping[str, str]) -> list[str]:
    """List the references that are known without building."""
    return [name for name in named_images(dockerfile, arguments, only_bases=True) if "$" not in name]


def images_of_command(root: Path, inputs: Sequence[str]) -> list[str]:
    """List the references in the Dockerfiles among a `build` command's inputs, which it is likely to build."""
    files = filter(is_dockerfile, tree.files(root, inputs, follow=True))
    return sorted({name for file in files for name in base_images(root / file, {})})


def named_images(dockerfile: Path, arguments: Mapping[str, str], *, only_bases: bool = False) -> list[str]:
    """List the references in FROM lines and in `from=` options. One that only a build can tell has a `$`."""
    text = instructions(dockerfile)
    values: dict[str, str] = {}
    stages = {"scratch"}
    bases: list[str] = []

    def value_of(match: re.Match[str]) -> str:
        return values.get(match[1] or match[3]) or match[2] or "$"

    def expanded(words: str) -> str:
        return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)", value_of, words)

    for instruction, rest in re.findall(r"(?im)^\s*(ARG|FROM)\s+(.+)$", text):
        words = [word for word in expanded(rest).split() if word[:2] != "--"]
        if instruction.upper() == "FROM" and words:
            bases.append("" if words[0].lower() in stages else words[0])
            stages.update(name.lower() for name in words[2:3])
        elif not bases:
            for name, _, default in (word.partition("=") for word in words):
                values[name] = arguments.get(name, default.strip("\"'"))
    for options in () if only_bases else re.findall(r"(?im)^\s*(?:COPY|RUN)\s+((?:--\S+\s+)+)", text):
        names = re.findall(r"(?i)\bfrom=[\"']?([^\s,\"']+)", options)
        bases += [name for name in names if name.lower() not in stages and not name.isdecimal()]
    return list(filter(None, dict.fromkeys(bases)))
