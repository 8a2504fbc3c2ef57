"""How long after a service is ready its lane's command runs. Usage: readiness.py BUSYBOX_IMAGE

Service and lane both read /proc/uptime, so it needs an engine on this Linux machine.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import lanes, project

_ROUNDS = 9
_CHECKS = {"log": '"serving"', "port": "80", "http": '"80/passwd"', "run": '"wget -qO- 127.0.0.1/passwd"'}
_SERVICE = "sleep 0.7; cat /proc/uptime; httpd -h /etc; echo serving; exec sleep 600"


def delays(folder: Path, image: str, check: str) -> list[float]:
    registry = f"""
        [lanes.a]
        split = {_ROUNDS}
        run = "cat /proc/uptime"
        services.web = {{ image = "{image}", command = "sh -c '{_SERVICE}'", ready.{check} = {_CHECKS[check]} }}
    """
    lanes(project(folder, registry), "all", "-j", 1, "--run-id", check)
    results = folder / ".artifacts/docker-tests" / check

    def uptime(log: str) -> float:
        return float((results / log).read_text().split()[0])

    return [uptime(f"a-{n}.log") - uptime(f"lanes/a-{n}/attempt-1/web.log") for n in range(_ROUNDS)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for kind in _CHECKS:
            found = delays(Path(scratch), sys.argv[1], kind)
            print(f"{kind}: median {median(found) * 1000:.0f} ms, worst {max(found) * 1000:.0f} ms")
