"""Sets up Jinja2. Slow to import, so import it only where a page is rendered."""

from contextlib import suppress
from pathlib import Path

import jinja2

from dockerlanes.reports.summary_text import tone_of, words
from dockerlanes.util.durations import format_duration
from dockerlanes.util.text import plain, plural


class _BytecodeCache(jinja2.FileSystemBytecodeCache):
    """Keeps compiled templates beside the .pyc files, where only those who may change our code can write."""

    def get_source_checksum(self, source: str) -> str:
        # The compiled code also depends on Jinja2's version and on the options below.
        return super().get_source_checksum(source + jinja2.__version__ + Path(__file__).read_text("utf-8"))

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):  # The installation may be read-only.
            super().dump_bytecode(bucket)


environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    bytecode_cache=_BytecodeCache(str(Path(__file__).with_name("__pycache__"))),
    autoescape=True,
    finalize=lambda value: plain(value) if type(value) is str else value,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
environment.filters.update(
    plural=plural, duration=format_duration, number="{:,}".format, tone=tone_of, words=words
)
