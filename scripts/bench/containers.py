"""Container lanes against the `docker` command, Compose and Testcontainers."""

import json
import shlex
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from harness import DOCKERLANES, Row, lanes, project, race, timed

# Ready after 0.3 s. Every contender finds that out by the same command.
_SERVICE = "sleep 0.3; httpd -p 8080 -h /tmp; echo ok > /tmp/index.html; exec sleep 600"
_READY = "test -e /tmp/index.html"
_CLIENT = "wget -qO- http://web:8080/"


def short_lanes(folder: Path, image: str) -> Iterator[Row]:
    project(folder, f'lanes.a = {{ image = "{image}", run = "true", split = 200 }}')
    took = race(
        3,
        ours=lambda: lanes(folder, "all"),
        xargs=lambda: timed(f"seq 200 | xargs -P10 -I% docker run --rm {image} true", folder),
    )
    yield Row(
        "200 one-command container lanes, 10 at once",
        f"{took['ours'] * 5:.0f} ms a lane; `xargs docker run --rm` {took['xargs'] * 5:.0f} ms",
        "no slower than xargs",
        took["ours"] <= took["xargs"],
    )


def services(folder: Path, image: str) -> Iterator[Row]:
    registry = f"""
        [templates.app]
        image = "{image}"
        run = "{_CLIENT}"
        split = 21
        services.web = {{ image = "{image}", command = ["sh", "-c", "{_SERVICE}"], ready.run = "{_READY}" }}
        [lanes]
        own = {{ extends = "app" }}
        shared = {{ extends = "app", network = "shared" }}
    """
    health = {"test": _READY, "interval": "100ms", "retries": 100}
    web = {"image": image, "command": ["sh", "-c", _SERVICE], "healthcheck": health}
    test = {"image": image, "command": _CLIENT, "depends_on": {"web": {"condition": "service_healthy"}}}
    compose = f"docker compose -p bench-{uuid.uuid4().hex[:8]}-$1"
    one = f'trap "{compose} down -v -t 0" EXIT; {compose} run --rm -T test'
    project(
        folder,
        registry,
        {"compose.yaml": json.dumps({"services": {"web": web, "test": test}}), "one.sh": one},
    )
    peer = Path(__file__).with_name("peer_testcontainers.py")
    took = race(
        3,
        own=lambda: lanes(folder, "run", "own"),
        shared=lambda: lanes(folder, "run", "shared"),
        compose=lambda: timed("seq 21 | xargs -P7 -n1 bash one.sh", folder),
        testcontainers=lambda: timed([sys.executable, peer, image, _SERVICE, _READY, _CLIENT], folder),
    )
    own, shared = took["own"] / took["compose"], took["shared"] / took["compose"]
    yield Row(
        "21 lanes with a service that is ready after 0.3 s, 7 at once",
        f"{took['own']:.1f} s, {own:.2f} times Compose's {took['compose']:.1f} s; "
        f"Testcontainers {took['testcontainers']:.1f} s",
        "0.75 times",
        own <= 0.75,
    )
    measured = f"{took['shared']:.1f} s, {shared:.2f} times Compose's"
    yield Row('the same with `network = "shared"`', measured, "0.45 times", shared <= 0.45)


def _built_project(folder: Path, image: str, step: int) -> Path:
    """A package and two images, each taking `step` seconds to build, and none of it in Docker's cache."""
    registry = f"""
        packages.app = {{ build = 'sleep {step}; cp app.txt "$PACKAGE_OUT"', inputs = ["app.txt"] }}
        images.bare.context = "bare"
        images.full = {{ context = "full", needs = ["bare", "app"] }}
        [lanes]
        none = {{ run = "sleep {3 * step}", split = 3 }}
        one = {{ image = "bare", run = "sleep {2 * step}", split = 3 }}
        both = {{ image = "full", run = "sleep {step}", split = 3 }}
    """
    files = {
        "app.txt": "app",
        "bare/Dockerfile": f"FROM {image}\nRUN sleep {step} # {uuid.uuid4()}\n",
        "full/Dockerfile": f"ARG BARE_IMAGE\nFROM $BARE_IMAGE\nCOPY packages/app/ /app/\nRUN sleep {step}\n",
    }
    return project(folder, registry, files)


def cold_run(folder: Path, image: str) -> Iterator[Row]:
    ours = lanes(_built_project(folder / "ours", image, 5), "all").seconds
    lanes(folder / "ours", "clean", "--all")
    by_hand = _built_project(folder / "by-hand", image, 5)
    (by_hand / "full/packages/app").mkdir(parents=True)
    (by_hand / "full/packages/app/app.txt").write_text("app")
    tag = f"bench-{uuid.uuid4().hex[:8]}"
    chain = (
        f"docker build -t {tag}:bare bare; docker build -t {tag}:full --build-arg BARE_IMAGE={tag}:bare full"
    )
    path = timed(f"{chain}; docker run --rm {tag}:full sleep 5", by_hand).seconds
    timed(f"docker rmi {tag}:full {tag}:bare", by_hand)
    yield Row(
        "cold run: a package, two images, nine lanes that need none, one or both",
        f"{ours:.1f} s, {ours / path:.2f} times the critical path run by hand",
        "1.1 times",
        ours / path <= 1.1,
    )


def warm_run(folder: Path, image: str) -> Iterator[Row]:
    lanes(_built_project(folder, image, 0), "run", "both-0")
    took = race(
        11,
        ours=lambda: lanes(folder, "run", "both-0"),
        docker=lambda: timed(["docker", "run", "--rm", image, "true"], folder),
    )
    lanes(folder, "clean", "--all")
    ratio = took["ours"] / took["docker"]
    measured = f"{took['ours']:.2f} s, {ratio:.1f} times `docker run` ({took['docker']:.2f} s)"
    yield Row(
        "one container lane whose package and two images are unchanged", measured, "4 times", ratio <= 4
    )


def output(folder: Path, image: str) -> Iterator[Row]:
    line = "2027-01-02T10:00:00Z INFO worker-3 handled GET /api/items?page=12 status=200 in 14 ms key=sk-test"
    flood = (
        f"yes '{line}' | head -c 1000000 > /tmp/block || true; for n in $(seq 1000); do cat /tmp/block; done"
    )
    names = ["KEY", *(f"SERVICE_{number}_TOKEN" for number in range(11))]
    project(
        folder,
        f'lanes.a = {{ image = "{image}", run = "{flood}", secrets = ["KEY"] }}',
        {".env": "".join(f"{name}=sk-{uuid.uuid4().hex}\n" for name in names)},
    )
    ours = lanes(folder, "all", "--env-file", ".env")
    theirs = timed(f"docker run --rm {image} sh -c {shlex.quote(flood)} > out", folder).seconds
    ratio = theirs / ours.seconds
    measured = (
        f"{1000 / ours.seconds:.0f} MB/s, {ratio:.1f} times `docker run > file` ({1000 / theirs:.0f} MB/s)"
    )
    yield Row("1 GB of output from a container, with 12 secrets to mask", measured, "3 times", ratio >= 3)


def sleepers(folder: Path, image: str) -> Iterator[Row]:
    project(
        folder,
        f'lanes.a = {{ image = "{image}", run = "echo up; sleep $NAP", required-env = ["NAP"], split = 200 }}',
    )
    everything = [DOCKERLANES, "all", "-j", "200"]
    passing = timed(["env", "NAP=45", *everything], folder)
    with subprocess.Popen(
        ["env", "NAP=600", *everything, "--run-id", "nap"], cwd=folder, stderr=subprocess.DEVNULL
    ) as process:
        while sum(log.stat().st_size > 0 for log in folder.glob(".artifacts/docker-tests/nap/a-*.log")) < 200:
            assert process.poll() is None
            time.sleep(0.5)
        busy = psutil.Process(process.pid).cpu_percent(interval=30)
        began = time.perf_counter()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
        ours = time.perf_counter() - began
    timed(f"seq 200 | xargs -P4 -I% docker run -d {image} sleep 600 > ids", folder)
    theirs = timed("docker rm -f $(cat ids)", folder).seconds
    measured = f"all pass; {passing.megabytes:.0f} MB; {busy:.1f}% of a core while they sleep"
    yield Row(
        "200 containers that sleep, all at once", measured, "150 MB, 3%", passing.megabytes < 150 and busy < 3
    )
    measured = f"{ours:.1f} s, {ours / theirs:.2f} times `docker rm -f`"
    yield Row("Ctrl-C with those 200", measured, "1.3 times", ours / theirs <= 1.3)
