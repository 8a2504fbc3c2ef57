"""A test suite as `init` found it, in the same terms for every language."""

from dataclasses import dataclass, field
from typing import Literal

from dockerlanes.onboarding.starter.tables import Table, as_name

Language = Literal["python", "node", "go"]


@dataclass
class Install:
    """What a test image needs besides the project's own image."""

    # Dockerfile lines, which run in the suite's folder.
    lines: list[str] = field(default_factory=list)
    # The project's files and folders that those lines read.
    reads: list[str] = field(default_factory=list)
    # Files that those lines write into the project, and that the tests need.
    writes: list[str] = field(default_factory=list)


@dataclass
class Suite:
    runner: str
    language: Language
    # The project's folder that holds the suite's package file.
    folder: str
    files: list[str]
    run: str
    # The official image for a project that has none of its own.
    base_image: str
    # The text of the files that declare its dependencies.
    dependencies: str
    env: dict[str, str] = field(default_factory=dict)
    # What to settle, each with the lane's key to edit.
    todos: list[tuple[str, str]] = field(default_factory=list)
    # Patterns for the skips that its source asks for.
    allowed_skips: list[str] = field(default_factory=list)
    # What this machine lacks to run it outside a container.
    missing_tool: str | None = None
    # What stands before `run` outside a container, such as `uv run `.
    host_prefix: str = ""

    @property
    def name(self) -> str:
        """The name of its lane."""
        return self.runner if self.folder == "." else f"{as_name(self.folder)}-{self.runner}"

    def set_tests(self, table: Table, run: str) -> None:
        """Add the keys that say which tests its lane has, and how they run."""
        if self.folder != ".":
            table.set("workdir", self.folder, "where the runner finds its settings")
            # The list has paths from the project's root.
            cut = f'cut -d/ -f{self.folder.count("/") + 2}- "$LANE_FILES_LIST"'
            run = f"LANE_FILES=$({cut})\n{run.rstrip()}\n"
        table.set("files", self.files, "the test files, which `run` gets as $LANE_FILES")
        table.set("split", "auto", "share them among as many parts as pay off")
        table.set("run", run, "also takes one case (FILE::NAME), and the arguments after `--`")
        table.set("junit", "junit.xml", "it must show a pass, and no skip outside `allow-skips`")
        table.set("allow-skips", self.allowed_skips or None, "the tests that are marked to be skipped")
