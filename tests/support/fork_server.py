"""Starts `dockerlanes` by forking a process that has imported it, which saves most of a short command's time.

Each command is still a process of its own, with its own folder, environment, output and signals. Tests use
`Forked`, which runs this file as the server.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

# What the source imports only when it is needed. `kubernetes` is slow, and reads variables as it is imported.
_LAZY_IMPORTS = "anyio._backends._asyncio hyperscan psutil regex requests rich.table typer._adapters"
_lock = threading.Lock()


def can_fork(env, options):
    """Tell whether a fork would behave like `Popen(env=env, **options)`."""
    with _lock:
        same_python = _python_settings(env) == _server()[1]
    return same_python and options.keys() <= {"cwd", "stdout", "stderr"}


class Forked:
    """A running command, with the part of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, *, env, cwd, stdout, stderr):
        self.returncode = None
        (self.stdout, out), (self.stderr, err) = _open_output(stdout), _open_output(stderr)
        try:
            self.pid = _request({"arguments": arguments, "env": env, "cwd": str(cwd)}, [out, err])
        finally:
            os.close(out)
            os.close(err)

    def poll(self):
        if self.returncode is None:
            self.returncode = _request({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=None):
        began = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - began > timeout:
                raise subprocess.TimeoutExpired("dockerlanes", timeout)
            time.sleep(0.005)
        return self.returncode

    def communicate(self):
        thread = ThreadPoolExecutor(1)
        out = thread.submit(_read_all, self.stdout)
        # A test that times out must not wait for the thread.
        thread.shutdown(wait=False)
        err = _read_all(self.stderr)
        self.wait()
        return out.result(), err

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _open_output(target):
    """Return our end of an output, if we have one, and a descriptor for the command's end."""
    if target == subprocess.PIPE:
        ours, theirs = os.pipe()
        return os.fdopen(ours, errors="replace"), theirs
    if target == subprocess.DEVNULL:
        return None, os.open(os.devnull, os.O_WRONLY)
    return None, os.dup(target if isinstance(target, int) else target.fileno())


def _read_all(pipe):
    if not pipe or pipe.closed:
        return pipe and ""
    with pipe:
        return pipe.read()


def _python_settings(env):
    """Return the variables that Python reads only as it starts."""
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LC_", "LANG", "TZ"))}


@cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", __file__, str(theirs.fileno())]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours, _python_settings(os.environ)


def _request(message, descriptors=()):
    with _lock:
        connection = _server()[0]
        socket.send_fds(connection, [b"."], descriptors)
        _send(connection, message)
        return _receive(connection)


def _send(connection, message):
    connection.sendall(json.dumps(message).encode() + b"\n")


def _receive(connection):
    with connection.makefile("rb") as file:
        return json.loads(file.readline())


def _preload():
    from pydantic import BaseModel

    import dockerlanes

    modules = [each.name for each in pkgutil.walk_packages(dockerlanes.__path__, "dockerlanes.")]
    for name in (*modules, *_LAZY_IMPORTS.split()):
        if "kubernetes" not in name and not name.endswith(("__main__", ".cluster")):
            importlib.import_module(name)
    models = BaseModel.__subclasses__()
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("dockerlanes."):
            model.model_rebuild()


def _serve(connection):
    """Answer requests until the tests end. In a forked process, return its request and its two outputs."""
    while (received := socket.recv_fds(connection, 1, 2))[0]:
        request, outputs = _receive(connection), received[1]
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            _send(connection, os.waitstatus_to_exitcode(status) if ended else None)
        elif pid := os.fork():
            for descriptor in outputs:
                os.close(descriptor)
            _send(connection, pid)
        else:
            return request, outputs
    os._exit(0)


def _skip_teardown(codes):
    """Exit without freeing every module, which would copy the server's memory page by page."""
    if codes:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(codes[0])


def _main():
    # Registered first, so that it runs after the command's own exit handlers.
    atexit.register(_skip_teardown, codes := [])
    gc.disable()
    _preload()
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        request, outputs = _serve(connection)
    for number, descriptor in enumerate(outputs, 1):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[1:] = request["arguments"]
    try:
        importlib.import_module("dockerlanes.__main__")
    except SystemExit as exit:
        if isinstance(exit.code, int):
            codes.append(exit.code)
        raise


if __name__ == "__main__":
    _main()
