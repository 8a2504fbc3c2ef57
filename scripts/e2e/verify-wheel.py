"""Usage: verify-wheel.py WHEEL. It must hold the package's files, as they are in the checkout, and no others."""

import sys
from pathlib import Path
from zipfile import ZipFile

SOURCE = Path("scheduler")
EXECUTABLE = 0o100

(wheel_path,) = sys.argv[1:]
with ZipFile(wheel_path) as wheel:
    packed = {
        entry.filename: (wheel.read(entry), entry.external_attr >> 16 & EXECUTABLE)
        for entry in wheel.infolist()
        if ".dist-info/" not in entry.filename
    }
wanted = {
    path.relative_to(SOURCE).as_posix(): (path.read_bytes(), path.stat().st_mode & EXECUTABLE)
    for path in SOURCE.rglob("*")
    if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
}
if differing := sorted({name for name, _ in packed.items() ^ wanted.items()}):
    sys.exit(f"the wheel differs from the checkout in: {', '.join(differing)}")
print(f"the wheel holds all {len(wanted)} files")
