"""Usage: download-dependencies.py IMAGE FOLDER. Downloads the pinned wheels that install dockerlanes in IMAGE.

The host's pip does it, since it has the index settings, but for the image's Python and platform.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

DESCRIBE = "import platform as p; print(p.python_version(), p.machine(), p.libc_ver()[1].split('.')[1])"

image, folder = sys.argv[1:]
in_image = ["docker", "run", "--rm", "--network=none", image, "python3", "-c", DESCRIBE]
version, machine, glibc_minor = subprocess.check_output(in_image, text=True).split()
platforms = [*(f"manylinux_2_{minor}" for minor in range(int(glibc_minor), 16, -1)), "manylinux2014"]
project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))

download = [
    *(sys.executable, "-m", "pip", "download", "--progress-bar=off", f"--dest={folder}"),
    *("--constraint=requirements-dev.txt", "--only-binary=:all:", f"--python-version={version}"),
    *(f"--platform={platform}_{machine}" for platform in platforms),
    *project["project"]["dependencies"],
    # An install from a git URL builds the wheel.
    *project["build-system"]["requires"],
]
sys.exit(subprocess.call(download))
