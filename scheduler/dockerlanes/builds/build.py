"""One running build of a package or an image: its commands, its variables and its fingerprint."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import anyio

from dockerlanes.backends.activity import Activity
from dockerlanes.backends.built import Built
from dockerlanes.backends.connections import Backends
from dockerlanes.backends.environment import RunEnvironment
from dockerlanes.backends.host.processes import ProcessGroup
from dockerlanes.builds import side_outputs
from dockerlanes.builds.catalog import Catalog, Generation
from dockerlanes.builds.input_writes import InputWrites, input_folders, is_cache
from dockerlanes.inputs.declared import build_inputs
from dockerlanes.inputs.fingerprint import fingerprint
from dockerlanes.inputs.lane_files import read_by_commands
from dockerlanes.registry.models import Image, Package
from dockerlanes.registry.variables import matrix_variables
from dockerlanes.secrets.masking.log import MaskedLog
from dockerlanes.util import globs, hashing, tree
from dockerlanes.util.errors import SetupError
from dockerlanes.util.writes import Watch

# The `docker` command lost BuildKit, which says nothing about the Dockerfile.
_TRANSPORT_ERROR = re.compile(
    r"grpc server closed unexpectedly|failed to dial grpc|no active session|code = unavailable"
    r"|buildkit.*connection.*closed",
    re.IGNORECASE,
)
_RETRY_DELAYS = (1, 2)
_LAST_LINES = 20


class Build(Activity):
    def __init__(self, run: RunEnvironment, output: MaskedLog, backends: Backends, built: Built) -> None:
        super().__init__(run, output)
        self.backends = backends
        self.built = built
        self.host = ProcessGroup(self, backends)
        # The id of each Docker reference that it has used.
        self.references: dict[str, str] = {}
        self._lists: tuple[tuple[str, ...], ...] = ()
        self._inputs: dict[str, str] = {}
        self._watch = Watch(())

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self.host.close()

    async def command(
        self, what: str, command: str | Sequence[str], env: Mapping[str, str], timeout: float | None = None
    ) -> None:
        verdict = await self.host.run(command, env, timeout or self.run.options.lane_timeout)
        if not verdict.passed:
            raise SetupError(f"{what} failed: {verdict.reason}")

    async def image_command(
        self, what: str, command: str | Sequence[str], env: Mapping[str, str], timeout: float | None
    ) -> None:
        """Run a command that builds an image, and try it again after a transport error."""
        for delay in _RETRY_DELAYS:
            verdict = await self.host.run(command, env, timeout or self.run.options.lane_timeout)
            if verdict.passed:
                return
            ending = self.output.tail().splitlines()[-_LAST_LINES:]
            if verdict.outcome != "failed" or not any(map(_TRANSPORT_ERROR.search, ending)):
                raise SetupError(f"{what} failed: {verdict.reason}")
            self.output.begin_attempt()
            self.output.note(f"{what} lost its connection to the builder; trying again")
            with self.stopping.scope():
                await anyio.sleep(delay)
        await self.command(what, command, env, timeout)

    async def verify_supplied_image(self, name: str, reference: str) -> None:
        if (image := self.run.registry.images.get(name)) and image.verify:
            await self.command("verify", image.verify, {"IMAGE_TAG": reference})

    def variables(self, definition: Image | Package) -> dict[str, str]:
        return {
            **{name: self.run.access.environ[name] for name in definition.secrets},
            **self.built.variables(definition.needs),
            **matrix_variables(definition.row),
        }

    async def fingerprint(self, name: str, image_id: str = "") -> str:
        """Hash all that the result depends on, or return "" where that is not known."""
        run = self.run
        inputs = build_inputs(run.registry, name)
        self._lists = read_by_commands(inputs.paths)

        def measure() -> str:
            found = self._find_inputs()
            # A misspelt input would hide every later change.
            if empty := [pattern for pattern, paths in found if not paths]:
                raise SetupError(f"inputs: {', '.join(empty)} matches no file")
            self._inputs = self._hash(found)
            contents = self.built.identities(inputs.needs) | {
                "its inputs": hashing.digest(self._inputs),
                "its id": image_id,
            }
            visible = run.inherited | {each: run.access.environ[each] for each in inputs.variables}
            # For a Dockerfile the id covers all that Docker read.
            return fingerprint(
                replace(inputs, unknown=()) if image_id else inputs, contents, visible, run.is_secret
            ).digest

        return await anyio.to_thread.run_sync(measure)

    def _find_inputs(self) -> list[tuple[str, list[str]]]:
        entries = (entry for patterns in self._lists for entry in globs.per_entry(patterns).items())
        return [(each, tree.files(self.run.registry.root, own, follow=True)) for each, own in entries]

    def _hash(self, found: list[tuple[str, list[str]]]) -> dict[str, str]:
        """Caches count only for an entry that names one."""
        wanted = {path for entry, paths in found for path in paths if is_cache(entry) or not is_cache(path)}
        return hashing.hashes(self.run.registry.root, wanted)

    async def watch_inputs(self) -> None:
        """Begin to watch the inputs of the fingerprint, before a command reads them."""
        root = self.run.registry.root

        def watch() -> Watch:
            folders = (folder for patterns in self._lists for folder in input_folders(root, patterns))
            return Watch(f"{root}/{path}" for path in (*self._inputs, *folders) if not is_cache(path))

        self._watch = await anyio.to_thread.run_sync(watch)

    async def fingerprint_to_keep(self, name: str, fingerprint: str) -> str:
        """Return the fingerprint, or "" if an input was written. An edit may or may not be in the result."""
        registry = self.run.registry
        root, writes = registry.root, InputWrites(self.run.run_lock.store, name)

        def objection() -> str | None:
            try:
                now = self._hash(self._find_inputs())
            except OSError as error:
                return f"{error.filename} cannot be read"
            if changed := [path for path, _ in now.items() ^ self._inputs.items()]:
                writes.doubt()
                return f"{min(changed)} changed meanwhile"
            return writes.objection(root, self._watch, fingerprint)

        if fingerprint and (reason := await anyio.to_thread.run_sync(objection)):
            self.output.note(f"later runs will not reuse this build: {reason}")
            return ""
        if fingerprint and (registry.images.get(name) or registry.packages[name]).build:
            catalog = Catalog(self.run.run_lock.store, name)
            await anyio.to_thread.run_sync(
                side_outputs.record, registry, name, catalog, fingerprint, self._watch.since
            )
        return fingerprint

    async def reusable(self, catalog: Catalog, fingerprint: str) -> Generation | None:
        """Find an earlier build that can stand for running the command."""
        if not (found := catalog.find(fingerprint)):
            return None
        check = side_outputs.are_in_place
        in_place = await anyio.to_thread.run_sync(check, self.run.registry, catalog, fingerprint)
        return found if in_place else None
