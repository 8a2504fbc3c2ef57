"""Decides which variables, files and keys each lane must have, may have, and must not see."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Provider, Registry
from dockerlanes.registry.overrides import VARIABLES, prefixes
from dockerlanes.registry.variables import PROVIDED
from dockerlanes.secrets.env_file import dotenv_pairs
from dockerlanes.secrets.masking.extraction import configured_secrets, environment_secrets, variable_secrets
from dockerlanes.secrets.masking.masker import Masker
from dockerlanes.util import tree

_SHORTEST_LOGIN_BYTES = 8
_DOTENV_FILES = (".env", ".env.local", ".env.test", ".env.test.local")
# What a shell and Docker need.
_ESSENTIAL = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|TERM|TMPDIR|TZ|LANG|LC_\w+|CI|XDG_RUNTIME_DIR|SSH_AUTH_SOCK"
    r"|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION)"
)


def _files_at(name: str, top: Path) -> dict[str, Path]:
    """Return the file ~/PATH, or all those in that folder, by their path in a home. Empty ones do not count."""
    place = posixpath.normpath(name)[2:]
    found = {place: top}
    if os.access(top, os.R_OK | os.X_OK) and top.is_dir():
        # Each link is read through, so that no copy leads back to the user's own files.
        found = {f"{place}/{path}": top / path for path, _ in tree.walk(top, ".", follow=True)}
    return {
        each: path
        for each, path in found.items()
        if os.access(path, os.R_OK) and path.is_file() and path.stat().st_size > 0
    }


def may_be_login(content: bytes) -> bool:
    """Judge a file in a provider's folder. A very short one holds a version or a count, which is no secret."""
    return len(content.strip()) >= _SHORTEST_LOGIN_BYTES


def inherited_by(lane: Lane, inherited: dict[str, str]) -> dict[str, str]:
    """Narrow what host commands inherit to what those of this lane get."""
    if lane.inherit_env:
        return inherited
    return {name: value for name, value in inherited.items() if _ESSENTIAL.fullmatch(name)}


def _rotation_variables(name: str, environ: Mapping[str, str]) -> list[str]:
    """List those of NAME, NAMES, NAME_1, NAME_2… that are set."""
    numbered = [each for each in environ if re.fullmatch(rf"{re.escape(name)}_[0-9]+", each)]
    ordered = [name, f"{name}S", *sorted(numbered, key=lambda each: int(each.rpartition("_")[2]))]
    return [each for each in ordered if environ.get(each, "").strip()]


def _variables_of(provider: Provider) -> list[str]:
    lease = provider.lease
    leased = [lease.url_env, lease.token_env, lease.admin_token_env, *lease.env] if lease else []
    return [*provider.variables, *filter(None, leased)]


class Access:
    def __init__(self, registry: Registry, environ: Mapping[str, str], home: Path | None = None) -> None:
        """`home` holds the providers' files, if the user's own does not."""
        self._registry = registry
        self._home = home
        self.environ = dict(environ)
        self._declared = {name for each in registry.providers.values() for name in _variables_of(each)}
        self._missing_by_provider = {
            name: self._missing_for(each) for name, each in registry.providers.items()
        }

    def missing(self, lane: Lane) -> list[str]:
        """List the variables and files that the lane requires and lacks. Alternatives are joined with `or`."""
        providers = [self._registry.providers[name] for name in lane.providers]
        supplied = {
            variable
            for provider in providers
            for variable in (*(provider.lease.env if provider.lease else ()), *self.provider_keys(provider))
        }
        required = lane.required_env + lane.all_secrets
        own = [name for name in required if not self._has(name) and name not in supplied]
        of_providers = [each for name in lane.providers for each in self._missing_by_provider[name]]
        return list(dict.fromkeys(of_providers + own))

    def missing_for_build(self, name: str) -> list[str]:
        build = self._registry.images.get(name) or self._registry.packages.get(name)
        return [variable for variable in build.secrets if not self._has(variable)] if build else []

    def provider_keys(self, provider: Provider) -> dict[str, list[str]]:
        """Map each of the provider's variables that is set to its keys. Without `rotate` it has one."""
        if provider.rotate:
            return {name: keys for name in provider.variables if (keys := self._keys_of(name))}
        return {name: [self.environ[name]] for name in provider.variables if self._has(name)}

    def home_files(self, providers: Iterable[str]) -> dict[str, Path]:
        """Return the providers' files that exist, with those in their folders, by their path in a home."""
        names = [path for name in providers for path in self._registry.providers[name].home_files]
        return {place: file for name in names for place, file in _files_at(name, self._in_home(name)).items()}

    def forwarded(self, lane: Lane) -> dict[str, str]:
        """Return the host variables that a lane names. `optional-env` never brings a provider's credential."""
        optional = [name for name in lane.optional_env if name not in self._provider_variables]
        named = (*optional, *lane.required_env, *lane.secrets)
        return {name: self.environ[name] for name in named if name in self.environ}

    def secrets_among(self, variables: Mapping[str, str]) -> list[str]:
        """List the values to mask among variables that a lane set itself."""
        return [
            secret
            for name, value in variables.items()
            for secret in ([value] if name in self._secret_variables else variable_secrets(name, value))
        ]

    @cached_property
    def _provider_variables(self) -> set[str]:
        variables = [name for each in self._registry.providers.values() for name in each.variables]
        return self._declared.union(*(_rotation_variables(name, self.environ) for name in variables))

    @cached_property
    def _secret_variables(self) -> set[str]:
        """Every variable that holds a secret of some lane, provider or broker."""
        names = {name for lane in self._registry.lanes.values() for name in lane.all_secrets}
        for build in (*self._registry.images.values(), *self._registry.packages.values()):
            names.update(build.secrets)
        return names | self._provider_variables

    @cached_property
    def masker(self) -> Masker:
        """A masker for every secret of the registry, also those of lanes that do not run."""
        providers = self._registry.providers
        keys = [key for each in providers.values() for name in each.variables for key in self._keys_of(name)]
        # A broker's address is withheld from lanes, but only a password in it is a secret.
        addresses = {each.lease.url_env for each in providers.values() if each.lease}
        keys += [self.environ[name] for name in self._secret_variables - addresses if self._has(name)]
        # Host commands and builds inherit the rest of the environment, with all that --env-file loaded.
        keys += environment_secrets(self.environ)
        keys += self.dotenv_secrets()
        masker = Masker(keys)
        named = {self._in_home(name) for each in providers.values() for name in each.home_files}
        for file in self.home_files(providers).values():
            if may_be_login(content := file.read_bytes()) or file in named:
                masker.add_document(content)
        return masker

    def secret_files(self) -> list[Path]:
        """List the files that the masker is made from."""
        return [*self._dotenv_files, *self.home_files(self._registry.providers).values()]

    def has_dotenv_files(self) -> bool:
        return any(map(os.path.exists, self._dotenv_files))

    def dotenv_secrets(self) -> list[str]:
        """List the secrets that the dotenv files hold now."""
        return [secret for file in self._dotenv_files for secret in configured_secrets(dotenv_pairs(file))]

    @cached_property
    def _dotenv_files(self) -> list[Path]:
        """List those that Compose and dotenv libraries read by themselves."""
        lanes = self._registry.lanes.values()
        folders = {".", *(lane.workdir for lane in lanes if lane.workdir and not lane.image)}
        return [self._registry.root / folder / name for folder in folders for name in _DOTENV_FILES]

    def inherited(self) -> dict[str, str]:
        """Return what every host command inherits: no secret, no setting of ours, nothing of an enclosing lane."""
        return {
            name: value
            for name, value in self.environ.items()
            if name not in self._secret_variables
            and not self.is_setting(name)
            and not PROVIDED.fullmatch(name)
        }

    def is_setting(self, name: str) -> bool:
        rests = [name.removeprefix(prefix) for prefix in prefixes(self._registry) if name.startswith(prefix)]
        return any(
            rest in (*VARIABLES.values(), "LANES", "REGISTRY") or rest.endswith("_LIMIT") for rest in rests
        )

    def variables_of(self, providers: Iterable[str]) -> list[str]:
        """List the variables that hold these providers' keys, and those that a run needs for their brokers."""
        names = []
        for provider in map(self._registry.providers.__getitem__, providers):
            lease = provider.lease
            names += [*provider.variables, *([lease.url_env, lease.token_env] if lease else [])]
            for name in provider.variables if provider.rotate else ():
                names += [
                    each for each in _rotation_variables(name, self.environ) if each not in self._declared
                ]
        return names

    def _in_home(self, path: str) -> Path:
        return self._home / path.removeprefix("~/").lstrip("/") if self._home else Path(path).expanduser()

    def _keys_of(self, name: str) -> list[str]:
        """List a variable's keys. NAME_2 is none where a provider declares it as a credential of its own."""
        found = _rotation_variables(name, self.environ)
        members = [each for each in found if each == name or each not in self._declared]
        keys = [
            key.strip()
            for each in members
            for key in (re.split("[,;]", self.environ[each]) if each == f"{name}S" else [self.environ[each]])
        ]
        return list(dict.fromkeys(filter(None, keys)))

    def _missing_for(self, provider: Provider) -> list[str]:
        lease = provider.lease
        supplied = {*self.provider_keys(provider), *(lease.env if lease else ())}
        required = [*provider.credentials, *([(lease.url_env,), (lease.token_env,)] if lease else [])]
        return [
            " or ".join(names) for names in required if not any(n in supplied or self._has(n) for n in names)
        ]

    def _has(self, name: str) -> bool:
        if name.startswith("~/"):
            return bool(_files_at(name, self._in_home(name)))
        return bool(self.environ.get(name, "").strip())


class KeyRotation:
    """Spreads lanes over a provider's keys."""

    def __init__(self) -> None:
        self._in_use: Counter[str] = Counter()
        self._uses: Counter[str] = Counter()

    @contextmanager
    def borrow(self, known: Mapping[str, Sequence[str]], limited: Sequence[str]) -> Iterator[dict[str, str]]:
        """Yield a key for each variable: the least busy of those that have rate-limited this lane least."""
        keys = {
            name: min(choices, key=lambda key: (limited.count(key), self._in_use[key], self._uses[key]))
            for name, choices in known.items()
        }
        self._in_use.update(keys.values())
        self._uses.update(keys.values())
        try:
            yield keys
        finally:
            self._in_use.subtract(keys.values())
