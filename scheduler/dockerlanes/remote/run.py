"""A run on another machine, step by step: reach the machine, send, follow, fetch, and stop the machine."""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import TypeAdapter

from dockerlanes.cleanup import recovery
from dockerlanes.cleanup.watchdog import watched
from dockerlanes.execution.request import RunRequest
from dockerlanes.execution.start import stop_signals
from dockerlanes.inputs.checkout import Checkout, github_context, read_checkout, read_source
from dockerlanes.remote import machines, sending
from dockerlanes.remote.connection import Connection
from dockerlanes.remote.mirror import Mirror
from dockerlanes.remote.protocol import GIVEN, PACK, RUN, TREE, Request
from dockerlanes.store.journal import JOURNAL
from dockerlanes.store.layout import Store, remove_tree
from dockerlanes.store.run_lock import checkout, new_run_lock
from dockerlanes.store.runs import PLAN, create_run_folder
from dockerlanes.util.errors import DockerlanesError, InputError
from dockerlanes.util.store_names import RESULTS_MARKER

# A run heeds three signals. One more ends the wait for it.
_SIGNALS_PASSED_ON = 3
_CLOSING_SECONDS = 5.0


class _Interrupted(BaseException):
    pass


class _Signals:
    """Passes signals on while the run is going. At any other time they end the step at hand."""

    def __init__(self) -> None:
        self.received: list[signal.Signals] = []
        self.connection: Connection | None = None

    def handle(self, number: int, _: object) -> None:
        self.received.append(signal.Signals(number))
        if not self.connection or len(self.received) > _SIGNALS_PASSED_ON:
            raise _Interrupted
        self.connection.send("signal", self.received[-1].name)


class RemoteRun:
    def __init__(
        self, run: RunRequest, request: Request, env_files: Sequence[Path], say: Callable[[str], None]
    ) -> None:
        self._run, self._request, self._env_files, self._say = run, request, env_files, say
        self._options, self._root = run.plan.options, run.plan.registry.root
        self._signals = _Signals()

    def execute(self, on: str) -> int:
        """Return the exit code."""
        target = machines.resolve(on, self._run.plan.registry)
        if missing := [name for name in ("ssh", "rsync") if not shutil.which(name)]:
            raise DockerlanesError(f"--on needs {' and '.join(missing)}, on this machine and on the other")
        for number in stop_signals():
            signal.signal(number, self._signals.handle)
        try:
            with ExitStack() as stack:
                run_id, folder = stack.enter_context(
                    _run_folder(self._run.store, self._options.run_id, self._options.log_dir)
                )
                self._request.settings["run-id"] = run_id
                if not isinstance(target, machines.Address):
                    target = stack.enter_context(
                        machines.started(on, target, self._root, self._run.access, self._say)
                    )
                code = self._run_at(target, folder, stack)
        except _Interrupted:
            pass
        except DockerlanesError as error:
            if self._signals.received:
                error.exit_code = 128 + self._signals.received[0]
            raise
        return 128 + self._signals.received[0] if self._signals.received else code

    def _run_at(self, address: machines.Address, folder: Path, stack: ExitStack) -> int:
        timeout, environ = self._options.engine_timeout, self._run.access.inherited()
        connection = Connection(address, checkout(self._root), timeout, environ)
        stack.callback(connection.close, _CLOSING_SECONDS)
        source = self._send(connection, connection.greet())
        within = os.path.relpath(self._root, source.top)
        own: dict[str, object] = {
            "source": source.source,
            "checkout": checkout(self._root),
            "project_folder": None if within == "." else within,
            "options": self._run.carried,
            "registry_arguments": self._run.registry_arguments,
            "github": github_context(self._options.product_prefix),
        }
        self._request.root, self._request.commit = within, source.commit
        mirror, reason = Mirror(self._run, folder, stack), "interrupted"
        try:
            connection.send("run", TypeAdapter(Request).dump_python(self._request, mode="json"))
            self._signals.connection = connection
            try:
                code = mirror.follow(connection, own)
            finally:
                self._signals.connection = None
            if mirror.record:
                self._fetch(connection, folder)
            connection.send("done")
            return code
        except DockerlanesError as error:
            reason = str(error)
            raise
        finally:
            mirror.store(reason, self._say)

    def _send(self, connection: Connection, commit_there: str | None) -> Checkout:
        run, source = self._run, read_checkout(self._root)
        self._say(f"Sending the checkout to {connection.host}")
        top = source.top
        files = sending.unignored_files(top) - {
            os.path.relpath(each.resolve(), top) for each in self._env_files
        }
        named = sending.named_files(run.plan, run.access, run.prebuilt.names, top)
        registry = {os.path.relpath(self._root / each, top) for each in self._request.registry_files}
        wanted = sorted(files | named | registry)
        ignored = [path for path in named - files if not (top / path).is_dir()]
        connection.send("files", {"wanted": wanted, "ignored": ignored})
        connection.expect("ready")
        # By content, since an edit need change neither the size nor the second.
        connection.rsync("-t", "--checksum", f"{top}/", f"there:{TREE}/", files=wanted)
        if read_source(self._root) != source.source:
            raise InputError("the checkout was edited while it was being sent; run the command again")
        if source.commit and source.commit != commit_there:
            with tempfile.TemporaryDirectory(prefix="dockerlanes-") as temporary:
                (pack := Path(temporary, PACK)).write_bytes(sending.pack_of(top, source.commit))
                connection.rsync(str(pack), f"there:{GIVEN}/")
        self._request.packages = {
            name: _send_given(connection, str(number), path)
            for number, (name, path) in enumerate(run.prebuilt.packages.items())
        }
        if run.carried.imported:
            self._request.imported = _send_given(connection, "import", Path(run.carried.imported))
        return source

    def _fetch(self, connection: Connection, folder: Path) -> None:
        own = [f"--exclude=/{name}" for name in (JOURNAL, PLAN, RESULTS_MARKER)]
        try:
            connection.rsync("-r", "--ignore-times", "--safe-links", *own, f"there:{RUN}/", f"{folder}/")
        except DockerlanesError as error:
            raise DockerlanesError(f"the logs and artifacts did not come back: {error}") from None


def _send_given(connection: Connection, place: str, path: Path) -> str:
    """Send a file or a folder of the command line, and return its path from GIVEN."""
    path = path.resolve()
    connection.rsync("-rt", str(path), f"there:{GIVEN}/{place}/")
    return f"{place}/{path.name}"


@contextmanager
def _run_folder(store: Store, run_id: str | None, log_dir: str | None) -> Iterator[tuple[str, Path]]:
    """Make the run's folder here. If this process is killed, the watchdog gives it a summary."""
    store.create()
    run_id, folder = create_run_folder(store, run_id, log_dir)
    with new_run_lock(store) as run_lock, watched(run_lock, _CLOSING_SECONDS) as dismiss_watchdog:
        run_lock.link_run(folder)
        try:
            yield run_id, folder
        finally:
            if not (folder / JOURNAL).exists():
                # It never began, so its id and its --log-dir are free again.
                for name in (RESULTS_MARKER, PLAN):
                    (folder / name).unlink(missing_ok=True)
                remove_tree(store.folder / run_id)
            recovery.discard(run_lock)
            dismiss_watchdog()
