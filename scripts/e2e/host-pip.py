"""Usage: host-pip.py settings|certificates. Prints what a container needs to reach the index as the host does."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import certifi

listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
configured = dict(line.split("=", 1) for line in listing.splitlines())


def setting(name: str) -> str:
    keys = (f"{section}.{name}" for section in (":env:", "install", "global"))
    return next((ast.literal_eval(configured[key]) for key in keys if key in configured), "")


def settings() -> None:
    for name in ("index-url", "extra-index-url", "trusted-host", "proxy"):
        if value := setting(name):
            print(f"PIP_{name.upper().replace('-', '_')}={' '.join(value.split())}")


def certificates() -> None:
    bundle = setting("cert") or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")
    sys.stdout.buffer.write(Path(bundle or certifi.where()).expanduser().read_bytes())


{"settings": settings, "certificates": certificates}[sys.argv[1]]()
