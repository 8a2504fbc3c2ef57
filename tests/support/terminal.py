"""A real terminal: bash in a tmux server of the test's own."""

import os
import shlex
import shutil
import subprocess
import tempfile
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.project import COMMAND, until

needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
PROMPT = "outside>"


class Terminal:
    def __init__(self, socket, env):
        self._socket = socket
        self._env = env

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *map(str, arguments)]
        return subprocess.run(command, env=self._env, check=True, capture_output=True, text=True).stdout

    def type(self, line):
        self.tmux("send-keys", "-l", line)
        self.press("Enter")

    def press(self, key):
        self.tmux("send-keys", key)

    def start(self, *arguments):
        """When it has ended, the screen shows `status=N`."""
        self.type(f"dockerlanes {shlex.join(arguments)}; echo status=$?")

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def history(self):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def shows(self, *texts):
        """Waits for one frame that has them all."""
        try:
            return until(
                lambda: (screen := self.screen()) and all(map(screen.__contains__, texts)) and screen, 60
            )
        except AssertionError:
            raise AssertionError(f"{texts} never showed:\n{self.history()}") from None

    def modes(self):
        """All that a program could leave changed. Call it at a prompt."""
        layout = "#{pane_tty} #{cursor_flag} #{wrap_flag} #{alternate_on} #{scroll_region_upper}"
        device, *flags = self.tmux("display", "-p", layout).split()
        until(lambda: self.screen().rstrip().endswith(PROMPT))
        descriptor = os.open(device, os.O_RDONLY | os.O_NOCTTY)
        try:
            return flags, termios.tcgetattr(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def terminal(project, columns=80, rows=24):
    env = {name: value for name, value in project.env.items() if name not in ("TMUX", "NO_COLOR")}
    # Without line editing bash sets no modes of its own, which would hide what a program left.
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "bashrc").write_text(
            f"PS1='{PROMPT} '; HISTFILE=; dockerlanes() {{ {shlex.join(COMMAND)} \"$@\"; }}\n"
        )
        opened = Terminal(f"{folder}/socket", env | {"LC_ALL": "C.UTF-8", "HISTFILE": "/dev/null"})
        size = ("-x", columns, "-y", rows)
        opened.tmux(
            "new-session",
            "-d",
            *size,
            "-c",
            project.root,
            f"bash --noediting --noprofile --rcfile {folder}/bashrc",
        )
        try:
            opened.shows(PROMPT)
            yield opened
        finally:
            opened.tmux("kill-server")
