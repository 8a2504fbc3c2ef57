"""What the builds of packages and of images have in common."""

from collections.abc import Mapping, Sequence

import anyio

from dockerlanes import tree
from dockerlanes.errors import SetupError
from dockerlanes.registry.models import Buildable, Image
from dockerlanes.registry.variables import matrix_variables
from dockerlanes.runners.activity import Activity
from dockerlanes.runners.context import RunContext
from dockerlanes.runners.processes import Host
from dockerlanes.store.logs import Output


class Build(Activity):
    def __init__(self, run: RunContext, output: Output) -> None:
        super().__init__(run, output)
        self.host = Host(self)
        # Nothing had changed.
        self.reused = False
        self._inputs: dict[str, str] = {}

    async def command(
        self, what: str, command: str | Sequence[str], env: Mapping[str, str], timeout: float | None = None
    ) -> None:
        verdict = await self.host.run(command, env, timeout or self.run.options.lane_timeout)
        if not verdict.passed:
            raise SetupError(f"{what} failed: {verdict.reason}")

    def variables(self, definition: Buildable) -> dict[str, str]:
        run = self.run
        return {
            **{name: run.access.environ[name] for name in definition.secrets},
            **run.build_variables(definition.needs),
            **matrix_variables(definition.row if isinstance(definition, Image) else {}),
        }

    async def fingerprint(self, definition: Buildable) -> str:
        """Of all that the result depends on. Empty without `inputs`, since then that is not known."""
        if not definition.inputs:
            return ""
        root = self.run.registry.root

        def hash_inputs() -> dict[str, str]:
            found = {pattern: tree.files(root, [pattern], follow=True) for pattern in definition.inputs}
            # A misspelt input would hide every later change.
            if empty := [pattern for pattern, paths in found.items() if not paths]:
                raise SetupError(f"inputs: {', '.join(empty)} matches no file")
            return tree.hashes(root, {path for paths in found.values() for path in paths})

        self._inputs = await anyio.to_thread.run_sync(hash_inputs)
        return self.identity(definition, tree.digest(self._inputs))

    def identity(self, definition: Buildable, content: str) -> str:
        run = self.run
        needs = [
            run.images[name].id if name in run.images else run.package_contents[name]
            for name in definition.needs
        ]
        return tree.combine([definition.model_dump_json(exclude_defaults=True), content, *needs])

    async def inputs_unchanged(self) -> bool:
        """An input that was edited during the build may or may not be in the result."""
        return (
            await anyio.to_thread.run_sync(tree.hashes, self.run.registry.root, self._inputs) == self._inputs
        )
