"""Unpacks downloaded artifacts into the store. Whoever can open a pull request decides what is in them."""

import lzma
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import IO

from dockerlanes.store.layout import remove_tree
from dockerlanes.util.errors import InputError
from dockerlanes.util.text import one_line, size

_MAX_FILES = 200_000


def check_room(name: str, length: int, folder: Path) -> None:
    if length > shutil.disk_usage(folder).free // 2:
        raise InputError(
            f"the artifact {one_line(name)} takes {size(length)}, over half of the free disk space"
        )


def unpack(name: str, archive: IO[bytes], folder: Path) -> None:
    """Make the folder whole or not at all.

    zipfile writes only plain files, all inside the folder, and none beyond its stated size.
    """
    partial = folder.with_suffix(".partial")
    try:
        with zipfile.ZipFile(archive) as opened:
            if len(members := opened.infolist()) > _MAX_FILES:
                raise InputError(f"the artifact {one_line(name)} has more than {_MAX_FILES:,} files")
            check_room(name, sum(each.file_size for each in members), folder.parent)
            partial.mkdir()
            opened.extractall(partial)
        partial.rename(folder)
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise InputError(one_line(f"the artifact {name} cannot be unpacked: {error}")) from None
    finally:
        remove_tree(partial)
