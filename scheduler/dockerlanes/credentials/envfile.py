"""Loads a dotenv file into our environment. No message quotes it, since it holds secrets."""

import os
import re
from collections import ChainMap
from io import StringIO
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from dockerlanes.errors import InputError

_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


def load_env_file(path: Path) -> None:
    """What is set already wins."""
    try:
        # Lanes get the file's own bytes, whatever the locale.
        content = os.fsdecode(path.read_text("utf-8-sig").encode())
    except OSError as error:
        raise InputError(f"--env-file: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"--env-file: {path} is not UTF-8 text; save it as UTF-8") from None
    values: dict[str, str] = {}
    known = ChainMap(os.environ, values)
    for key, value, (text, line), malformed in parse_stream(StringIO(content)):
        if malformed or (key and ("\0" in text or "=" in key)):
            line += text[: len(text) - len(text.lstrip())].count("\n")
            raise InputError(f"--env-file: line {line} of {path} is not KEY=value")
        if key and value is not None:
            # load_dotenv would expand ${…} even between single quotes, and so change a password.
            literal = _SINGLE_QUOTED.match(text)
            values[key] = (
                value if literal else "".join(each.resolve(known) for each in parse_variables(value))
            )
    os.environ.update({name: value for name, value in values.items() if name not in os.environ})
