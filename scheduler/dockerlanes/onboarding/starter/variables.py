"""Reads a project's env files for the values that may go into a registry, which is committed."""

import io
import re
from collections.abc import Collection

from dotenv import dotenv_values

from dockerlanes.inputs.compose_files import interpolate
from dockerlanes.onboarding.starter.project import Project
from dockerlanes.secrets.masking.extraction import variable_secrets

# Takes the place of every password and key.
STAND_IN = "test"
LOOPBACK = ("localhost", "127.0.0.1")
_SAMPLES = (".example", ".sample", ".template", ".dist", "-example", "-sample")
_SECRET_NAME = re.compile(
    r"(?i)pass|pwd|(?<![a-z])pw|secret|token|key|credential|salt|private|auth(?!_method)|pin\b"
)
_PLAIN_NAME = re.compile(
    r"(?i)(?:^|_|^pg)(?:user(?:name)?|db|database|name|version|tag|env(?:ironment)?|module|tz)\Z"
)
_PLAIN_VALUE = re.compile(r"(?i)true|false|yes|no|on|off|trust|\d{0,5}|[\w.-]+@example\.\w+")
_URL = re.compile(r"([a-z][\w+.-]*://)(?:([\w.-]*)(?::(.*))?@)?([\w.-]+)((?::\d+)?(?:/[\w.-]*)?)(?:\?(.*))?")
_PLAIN_OPTION = re.compile(r"(?i)(?:ssl_?mode|ssl|schema|charset|authSource|parseTime)=\w+")


class EnvFiles:
    """Keeps only what is known to be harmless, since a secret can have any name."""

    def __init__(self, project: Project, hosts: Collection[str], public: Collection[str]) -> None:
        """`hosts` are the Compose services. `public` are values that the Compose file itself spells out."""
        self._project, self._hosts, self._public = project, {*hosts, *LOOPBACK}, public
        self.replaced: dict[str, None] = {}
        self.left_out: dict[str, None] = {}

    def read(self, path: str) -> dict[str, str]:
        """Read an env file, or else the sample beside it."""
        source = next(filter(self._project.has, (path, *(path + each for each in _SAMPLES))), path)
        real: dict[str, str] = {}
        for name, value in dotenv_values(
            stream=io.StringIO(self._project.read(source)), interpolate=False
        ).items():
            if value is not None and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                real[name] = interpolate(value, real)
        kept = {name: self._harmless(name, value, is_sample=source != path) for name, value in real.items()}
        # A harmless name may hold a copy of a secret, as where a database's user is also its password.
        secrets = {real[name] for name in real if _SECRET_NAME.search(name) and kept[name] != real[name]}
        copies = re.compile(
            "|".join(rf"(?<![\w-]){re.escape(each)}(?![\w-]|://)" for each in secrets - self._hosts) or "$^."
        )
        kept = {name: value and copies.sub(STAND_IN, value) for name, value in kept.items()}
        self.left_out |= dict.fromkeys(name for name, value in kept.items() if value is None)
        return {name: value for name, value in kept.items() if value is not None}

    def for_unset(self, name: str) -> str | None:
        """Choose a value for a variable that Compose needs and that nothing sets."""
        if _SECRET_NAME.search(name) or re.search(r"(?i)(?:user(?:name)?|db|database|db_name)\Z", name):
            self.replaced[name] = None
            return STAND_IN
        self.left_out[name] = None
        return None

    def _harmless(self, name: str, value: str, *, is_sample: bool) -> str | None:
        if value in self._public or value in self._hosts:
            return value
        if (url := _URL.fullmatch(value)) and url[4] in self._hosts:
            scheme, user, password, host, rest, query = url.groups()
            user = STAND_IN if user in variable_secrets(name, value) else user
            login = (
                user or ""
                if password is None
                else f"{user}:{password if password in self._public else STAND_IN}"
            )
            options = "&".join(filter(_PLAIN_OPTION.fullmatch, (query or "").split("&")))
            return f"{scheme}{login and f'{login}@'}{host}{rest}{options and f'?{options}'}"
        if _SECRET_NAME.search(name) and not re.fullmatch(r"(?i)true|false|yes|no|", value):
            self.replaced[name] = None
            return STAND_IN
        is_plain = _PLAIN_NAME.search(name) and re.fullmatch(r"[\w. -]{1,40}", value)
        return (
            value
            if is_plain or _PLAIN_VALUE.fullmatch(value) or (is_sample and not re.search(":.*@", value))
            else None
        )
