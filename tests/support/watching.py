"""A running `watch`, and what its rounds did."""

import json

from support.project import until


class Watch:
    def __init__(self, project, *arguments):
        self._project = project
        self._screen = project.root.parent / "watch-output"
        with self._screen.open("w") as output:
            self.process = project.start("watch", *arguments, stdout=output, stderr=output)
        self._read = 0

    def shows(self, text):
        """Wait for the text to come after what was last waited for. Return the output up to it."""

        def find():
            ended = self.process.poll() is not None
            rest = self._screen.read_text()[self._read :]
            assert "Traceback" not in rest, rest
            assert text in rest or not ended, rest
            return rest[: rest.index(text) + len(text)] if text in rest else None

        try:
            shown = until(find, 60)
        except AssertionError:
            raise AssertionError(f"{text!r} never showed:\n{self._screen.read_text()}") from None
        self._read += len(shown)
        return shown

    def round(self):
        """Wait for the next round's end. Return the output of each of its lanes, after its outcome."""
        self.shows("Results: ")
        self.run_id = self.shows("\n").strip().rpartition("/")[2]
        self.summary = json.loads((self._project.store / self.run_id / "summary.json").read_text())
        return {
            lane["name"]: " ".join([lane["outcome"], *self._printed(lane["name"])])
            for lane in self.summary["lanes"]
        }

    def _printed(self, lane):
        lines = self._project.log(lane, self.run_id).splitlines()
        return [line.removeprefix("=") for line in lines if line.startswith("=")]

    def end(self, number, code):
        self.process.send_signal(number)
        assert self.process.wait(60) == code, self._screen.read_text()


def save_by_rename(project, path, text):
    project.write(f"{path}.tmp1234", text).rename(project.root / path)
