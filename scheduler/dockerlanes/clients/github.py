"""Reads a GitHub Actions run and its artifacts through `gh`, which has the user's login."""

import os
import re
import subprocess
from dataclasses import dataclass
from typing import IO, Self, TypeVar

from pydantic import BaseModel, ValidationError

from dockerlanes.util.errors import DockerlanesError, InputError
from dockerlanes.util.text import one_line

_HOST = r"(?P<host>\w[\w.-]*(?::\d+)?)"
_REPOSITORY = r"(?P<repository>\w[\w-]*/(?!\.\.?(?:/|$))[\w.-]+)"
_URL = re.compile(rf"https?://(?:www\.)?{_HOST}/{_REPOSITORY}/actions/runs/(?P<id>\d+)(?:[/?#].*)?", re.ASCII)
_REPO = re.compile(rf"(?:{_HOST}/)?{_REPOSITORY}", re.ASCII)
# These would put colours or traces among what gh prints.
_UNSET = ("GH_FORCE_TTY", "CLICOLOR_FORCE", "GH_DEBUG", "DEBUG")
_NEEDS_LOGIN = 4
_Shape = TypeVar("_Shape", bound=BaseModel)


class ExpiredError(InputError):
    """GitHub no longer has the artifact."""


class RunState(BaseModel):
    head_sha: str
    status: str | None = None
    conclusion: str | None = None


class Artifact(BaseModel):
    id: int
    name: str
    expired: bool
    size_in_bytes: int


@dataclass(frozen=True)
class WorkflowRun:
    id: str
    # Without these, gh takes the repository from the checkout's remotes, and its own default host.
    repository: str | None = None
    host: str | None = None

    @classmethod
    def parse(cls, run: str, repo: str | None) -> Self:
        """Read a run's URL, or its number with the value of `--repo`."""
        if not run.isdecimal():
            if not (found := _URL.fullmatch(run)):
                raise InputError("a run's URL has the form https://HOST/OWNER/REPO/actions/runs/NUMBER")
            return cls(**found.groupdict())
        if repo is None:
            return cls(run)
        if not (found := _REPO.fullmatch(repo)):
            raise InputError("--repo takes OWNER/REPO or HOST/OWNER/REPO")
        return cls(run, **found.groupdict())

    def state(self) -> RunState:
        return _parsed(RunState, self._api(f"runs/{self.id}"))

    def artifacts(self) -> list[Artifact]:
        """List the artifacts of all its attempts, oldest first."""
        lines = self._api(
            f"runs/{self.id}/artifacts?per_page=100", "--paginate", "--jq", ".artifacts[] | @json"
        )
        # An upload between two pages shifts the rows, so that one comes twice.
        found = {each.id: each for each in (_parsed(Artifact, line) for line in lines.splitlines())}
        return [found[key] for key in sorted(found)]

    def download(self, artifact: Artifact, archive: IO[bytes]) -> None:
        # `gh run download` goes by name, and the attempts of a run may use one name twice.
        self._api(f"artifacts/{artifact.id}/zip", into=archive)

    def _api(self, path: str, *options: str, into: IO[bytes] | None = None) -> bytes:
        environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
        try:
            done = subprocess.run(
                ["gh", "api", f"repos/{self.repository or '{owner}/{repo}'}/actions/{path}", *options],
                stdin=subprocess.DEVNULL,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment | ({"GH_HOST": self.host} if self.host else {}),
                check=False,
            )
        except FileNotFoundError:
            raise InputError(
                "reading a run from GitHub needs its CLI, `gh`, which is not installed"
            ) from None
        if done.returncode:
            raise self._failure(done.returncode, one_line(done.stderr.decode(errors="replace")))
        return done.stdout or b""

    def _failure(self, code: int, said: str) -> DockerlanesError:
        if code == _NEEDS_LOGIN or "HTTP 401" in said:
            host = f" --hostname {self.host}" if self.host else ""
            return InputError(f"gh is not logged in, or its login has ended: run `gh auth login{host}`")
        if "HTTP 410" in said:
            return ExpiredError(f"GitHub no longer has the run {self.id}")
        if "HTTP 404" in said:
            # GitHub answers the same for a private repository that the login may not read.
            where = self.repository or "this checkout's repository"
            return InputError(
                f"GitHub has no run {self.id} in {where}, or gh's login may not read it; "
                "the number is the one in the run's URL"
            )
        if "placeholder" in said:
            return InputError(f"gh cannot tell the repository, so give --repo OWNER/REPO: {said}")
        return DockerlanesError(f"gh could not read the run {self.id}: {said or f'exit {code}'}")


def _parsed(shape: type[_Shape], content: bytes) -> _Shape:
    try:
        return shape.model_validate_json(content)
    except ValidationError:
        raise DockerlanesError("gh printed something that is not an answer of GitHub's API") from None
