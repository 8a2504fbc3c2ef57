"""Headless Chromium, driven through its DevTools pipe. It resolves no host name, so it reaches only files."""

import base64
import itertools
import json
import subprocess

from support.project import until

_FLAGS = [
    *("--headless", "--remote-debugging-pipe", "--no-first-run", "--disable-gpu", "--hide-scrollbars"),
    *("--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
    # Its sandbox does not start as root.
    "--no-sandbox",
]


class Browser:
    def __init__(self, profile):
        start = 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1'
        self._process = subprocess.Popen(
            ["sh", "-c", start, "sh", *_FLAGS, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._ids, self._unread, self._session = itertools.count(1), b"", {}
        # Uncaught errors of the page's scripts.
        self.errors = []
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        self._call("Runtime.enable")

    def open(self, file):
        self._call("Page.navigate", url=file.as_uri())
        until(lambda: self.evaluate("location.protocol === 'file:' && document.readyState === 'complete'"))

    def evaluate(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="each.textContent"):
        return self.evaluate(
            f"Promise.all([...document.querySelectorAll({json.dumps(selector)})].map(async (each) => {expression}))"
        )

    def type(self, selector, text):
        self.each(selector, "(each.focus(), each.select())")
        self._call("Input.insertText", text=text)

    def screenshot(self, width, height):
        self._call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        return base64.b64decode(self._call("Page.captureScreenshot")["data"])

    def close(self):
        # It exits when its pipe closes.
        self._process.communicate()

    def _call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._read()).get("id") != request["id"]:
            if message.get("method") == "Runtime.exceptionThrown":
                self.errors.append(message["params"])
        assert "result" in message, message
        return message["result"]

    def _read(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
