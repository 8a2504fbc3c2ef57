"""Images for tests, made once and reused by every pytest-xdist worker and every later run."""

import hashlib
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from filelock import FileLock

BASE_IMAGE_SCRIPT = Path(__file__).parents[2] / "scripts/base-image.sh"
SERVERS = Path(__file__).parent / "servers"
MARIADB = Path(__file__).parent / "mariadb"
PYTHON_SCRIPT = Path(__file__).parent / "small-python.sh"
OFFICIAL_BUSYBOX = "busybox:1.37-musl"
PASSWD = "root:x:0:0:root:/root:/bin/sh\napp:x:1000:1000:app:/home/app:/bin/sh\n"
GROUP = "root:x:0:\napp:x:1000:\n"


@cache
def busybox():
    """A shell and every applet, with /tmp and the users root and app (uid 1000)."""
    binary, applets = _static_busybox()
    entries = [
        _folder("bin"),
        _folder("etc"),
        _folder("tmp", mode=0o1777),
        _folder("root", mode=0o700),
        _folder("home"),
        _folder("home/app", owner=1000),
        _folder("usr"),
        _link("usr/bin", "../bin"),
        _file("etc/passwd", PASSWD.encode()),
        _file("etc/group", GROUP.encode()),
        _file("bin/busybox", binary, mode=0o755),
        *(_link(f"bin/{applet}", "busybox") for applet in applets if applet != "busybox"),
    ]
    return _imported("busybox", entries, 'CMD ["sh"]', "ENV PATH=/usr/local/bin:/usr/bin:/bin")


@cache
def toolless():
    """One static program and no shell. Its default command answers 200 at / on port 8080."""
    binary, _ = _static_busybox()
    entries = [_file("httpd", binary, mode=0o755), _folder("www"), _file("www/index.html", b"ok\n")]
    return _imported("toolless", entries, 'CMD ["/httpd", "-f", "-p", "8080", "-h", "/www"]')


@cache
def debian():
    """Debian with python3, venv, pip, bash, git and CA certificates."""
    return _debian_with("debian")


@cache
def python():
    """Python with pip, pytest and psycopg, for builds with no network.

    It has few other files, since on slow storage drivers each step of a build reads them all.
    """
    names = ("pip", "pytest", "pluggy", "iniconfig", "packaging", "pygments", "psycopg", "typing_extensions")
    files = [file for name in names for file in sorted(distribution(name).files)]
    entries = [
        _file(f"packages/{file}", file.locate().read_bytes())
        for file in files
        if file.parts[0] != ".." and file.suffix != ".pyc" and file.name != "RECORD"
    ]
    entries += [_file("busybox", _static_busybox()[0], 0o755), _file("pack.sh", PYTHON_SCRIPT.read_bytes())]
    archive, base = _archive(entries), _servers()

    def make(tag):
        unpack = "mkdir /parts && cd /parts && tar -x && bash pack.sh"
        layer = _run("docker", "run", "--rm", "-i", "--network=none", base, "sh", "-c", unpack, input=archive)
        _run("docker", "import", "--change=ENV PATH=/usr/local/bin:/usr/bin:/bin", "-", tag, input=layer)

    return _once("python", archive + base.encode(), make)


@cache
def postgres():
    """PostgreSQL on 5432. Like the official image, it needs POSTGRES_PASSWORD and has a volume."""
    return _server(
        "postgres",
        'ENTRYPOINT ["docker-entrypoint.sh"]',
        'CMD ["postgres"]',
        "ENV PGDATA=/var/lib/postgresql/data",
        "VOLUME /var/lib/postgresql/data",
        "EXPOSE 5432",
    )


@cache
def redis():
    """Redis on 6379. Like the official image, it has a volume."""
    return _server("redis", 'CMD ["redis-server"]', "WORKDIR /data", "VOLUME /data", "EXPOSE 6379")


@cache
def mariadb():
    """MariaDB on 3306, where root has the password `test`. Its volume starts with a database named `shipped`."""
    changes = ('CMD ["mariadbd"]', "VOLUME /var/lib/mysql", "EXPOSE 3306")
    return _set_up("mariadb", _mariadb_base(), MARIADB, "SIGTERM", changes)


def _debian_with(name, *packages):
    return _once(
        name,
        BASE_IMAGE_SCRIPT.read_bytes() + repr(packages).encode(),
        lambda tag: _run(BASE_IMAGE_SCRIPT, *packages, env={**os.environ, "IMAGE_TAG": tag}),
    )


def _servers():
    return _debian_with("servers", "postgresql", "redis-server")


def _mariadb_base():
    return _debian_with("mariadb-base", "mariadb-server")


def _server(name, *changes):
    # SIGTERM would make PostgreSQL wait for its clients.
    return _set_up(name, _servers(), SERVERS, "SIGINT", changes)


def _set_up(name, base, folder, stop_signal, changes):
    """One commit, not a Dockerfile: each step of a build costs seconds on slow storage drivers."""

    def make(tag):
        container = _run(
            "docker", "create", f"--stop-signal={stop_signal}", base, "/servers/setup.sh"
        ).strip()
        try:
            _run("docker", "cp", folder, container + b":/servers")
            _run("docker", "start", "--attach", container)
            _run("docker", "commit", *_change_flags(changes), container, tag)
        finally:
            _run("docker", "rm", "--force", container)

    scripts = [path.read_bytes() for path in sorted(folder.iterdir())]
    return _once(name, repr((base, scripts, changes)).encode(), make)


def _change_flags(changes):
    return [f"--change={change}" for change in changes]


def _once(name, recipe, make):
    tag = f"dockerlanes-test/{name}:{hashlib.sha256(recipe).hexdigest()[:12]}"
    with FileLock(Path(tempfile.gettempdir(), f"dockerlanes-test-image-{name}.lock"), mode=0o666):
        if not _run("docker", "images", "--quiet", tag):
            make(tag)
    return tag


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{(done.stdout + done.stderr).decode(errors='replace')}")
    return done.stdout


@cache
def _static_busybox():
    """The program's bytes and its applets: the host's when it is static, else the official image's."""
    path = shutil.which("busybox")
    if path and shutil.which("ldd") and subprocess.run(["ldd", path], capture_output=True).returncode:
        return Path(path).read_bytes(), _run(path, "--list").decode().split()
    official = ("docker", "run", "--rm", OFFICIAL_BUSYBOX)
    return _run(*official, "cat", "/bin/busybox"), _run(*official, "busybox", "--list").decode().split()


def _archive(entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for entry, content in entries:
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _imported(name, entries, *changes):
    layer = _archive(entries)
    return _once(
        name,
        layer + repr(changes).encode(),
        lambda tag: _run("docker", "import", *_change_flags(changes), "-", tag, input=layer),
    )


def _file(path, content, mode=0o644):
    entry = tarfile.TarInfo(path)
    entry.mode, entry.size = mode, len(content)
    return entry, content


def _folder(path, mode=0o755, owner=0):
    entry = tarfile.TarInfo(path)
    entry.type, entry.mode, entry.uid, entry.gid = tarfile.DIRTYPE, mode, owner, owner
    return entry, b""


def _link(path, target):
    entry = tarfile.TarInfo(path)
    entry.type, entry.linkname = tarfile.SYMTYPE, target
    return entry, b""


if __name__ == "__main__":
    # Makes the slow images and prints their tags, Debian's first, so that CI can copy them to another engine.
    with ThreadPoolExecutor() as pool:
        print(
            *pool.map(
                lambda make: make(), [debian, _servers, _mariadb_base, mariadb, postgres, redis, python]
            )
        )
