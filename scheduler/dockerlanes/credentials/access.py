"""Which variables and files each lane must have, may have, and must not see."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from dockerlanes.credentials.forms import variable_secrets
from dockerlanes.credentials.masking import Masker
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Provider, Registry
from dockerlanes.registry.overrides import VARIABLES, prefixes
from dockerlanes.registry.variables import PROVIDED


def ring_variables(name: str, environ: Mapping[str, str]) -> list[str]:
    """NAME, NAMES, NAME_1, NAME_2…, as far as they are set."""
    numbered = [each for each in environ if re.fullmatch(rf"{re.escape(name)}_[0-9]+", each)]
    ordered = [name, f"{name}S", *sorted(numbered, key=lambda each: int(each.rpartition("_")[2]))]
    return [each for each in ordered if environ.get(each, "").strip()]


def _named_by(provider: Provider) -> list[str]:
    lease = provider.lease
    return [*provider.variables, *([lease.url_env, lease.token_env, *lease.env] if lease else [])]


class Access:
    def __init__(self, registry: Registry, environ: Mapping[str, str]) -> None:
        self._registry = registry
        self.environ = dict(environ)
        self._declared = {name for each in registry.providers.values() for name in _named_by(each)}
        self._missing_by_provider = {name: self._lacks(each) for name, each in registry.providers.items()}

    def missing(self, lane: Lane) -> list[str]:
        """What the lane requires and lacks. Alternatives are joined with `or`."""
        providers = [self._registry.providers[name] for name in lane.providers]
        supplied = {
            variable
            for provider in providers
            for variable in (*(provider.lease.env if provider.lease else ()), *self.rings(provider))
        }
        own = [
            name
            for name in lane.required_env + lane.all_secrets
            if not self._has(name) and name not in supplied
        ]
        return list(
            dict.fromkeys(
                [*(each for name in lane.providers for each in self._missing_by_provider[name]), *own]
            )
        )

    def problems(self, lanes: Iterable[Lane]) -> list[str]:
        """A folder among `files` would otherwise be passed over like a file that is absent."""
        return [
            f"providers.{name}.files: {path} is a folder; name the files in it"
            for name in sorted({name for lane in lanes for name in lane.providers})
            for path in self._registry.providers[name].home_files
            if os.access(place := Path(path).expanduser(), os.F_OK) and place.is_dir()
        ]

    def missing_for_build(self, name: str) -> list[str]:
        build = self._registry.images.get(name) or self._registry.packages.get(name)
        return [variable for variable in build.secrets if not self._has(variable)] if build else []

    def rings(self, provider: Provider) -> dict[str, list[str]]:
        """The keys for each of the provider's variables that has any. Without `rotate` there is one."""
        if provider.rotate:
            return {name: keys for name in provider.variables if (keys := self._ring(name))}
        return {name: [self.environ[name]] for name in provider.variables if self._has(name)}

    def home_files(self, providers: Iterable[str]) -> dict[str, Path]:
        """The providers' files that exist, by their place in a home."""
        names = [path for name in providers for path in self._registry.providers[name].home_files]
        return {name.removeprefix("~/"): Path(name).expanduser() for name in names if self._has(name)}

    def passed_on(self, lane: Lane) -> dict[str, str]:
        """The host variables that it names. `optional-env` never brings a provider's credential."""
        optional = [name for name in lane.optional_env if name not in self._of_providers]
        named = (*optional, *lane.required_env, *lane.secrets)
        return {name: self.environ[name] for name in named if name in self.environ}

    def secrets_among(self, variables: Mapping[str, str]) -> list[str]:
        """What to mask of variables that a lane made itself."""
        return [
            secret
            for name, value in variables.items()
            for secret in ([value] if name in self._guarded else variable_secrets(name, value))
        ]

    @cached_property
    def _of_providers(self) -> set[str]:
        variables = [name for each in self._registry.providers.values() for name in each.variables]
        return self._declared.union(*(ring_variables(name, self.environ) for name in variables))

    @cached_property
    def _guarded(self) -> set[str]:
        """Every variable that holds a secret of some lane, provider or broker."""
        names = {name for lane in self._registry.lanes.values() for name in lane.all_secrets}
        for build in (*self._registry.images.values(), *self._registry.packages.values()):
            names.update(build.secrets)
        return names | self._of_providers

    @cached_property
    def masker(self) -> Masker:
        """It knows every secret of the registry, also those of lanes that do not run."""
        providers = self._registry.providers
        keys = [key for each in providers.values() for name in each.variables for key in self._ring(name)]
        # A broker's address is withheld from lanes, but only a password in it is a secret.
        addresses = {each.lease.url_env for each in providers.values() if each.lease}
        passed_on = addresses.union(
            *(lane.optional_env + lane.required_env for lane in self._registry.lanes.values())
        )
        keys += [self.environ[name] for name in self._guarded - addresses if self._has(name)]
        keys += [each for name in passed_on for each in variable_secrets(name, self.environ.get(name, ""))]
        masker = Masker(keys)
        for file in self.home_files(providers).values():
            masker.add_document(file.read_bytes())
        return masker

    def inherited(self) -> dict[str, str]:
        """What every host command may see: no secret, no setting of ours, nothing of an enclosing lane."""
        suffixes = {*VARIABLES.values(), "LANES", "REGISTRY"}
        ours = prefixes(self._registry)

        def is_setting(name: str) -> bool:
            rests = [name.removeprefix(prefix) for prefix in ours if name.startswith(prefix)]
            return any(rest in suffixes or rest.endswith("_LIMIT") for rest in rests)

        return {
            name: value
            for name, value in self.environ.items()
            if name not in self._guarded and not is_setting(name) and not PROVIDED.fullmatch(name)
        }

    def _ring(self, name: str) -> list[str]:
        """NAME_2 is no key for NAME where a provider declares it as a credential in its own right."""
        members = [
            each for each in ring_variables(name, self.environ) if each == name or each not in self._declared
        ]
        keys = [
            key.strip()
            for each in members
            for key in (re.split("[,;]", self.environ[each]) if each == f"{name}S" else [self.environ[each]])
        ]
        return list(dict.fromkeys(filter(None, keys)))

    def _lacks(self, provider: Provider) -> list[str]:
        lease = provider.lease
        supplied = {*self.rings(provider), *(lease.env if lease else ())}
        required = [*provider.credentials, *([(lease.url_env,), (lease.token_env,)] if lease else [])]
        return [
            " or ".join(names) for names in required if not any(n in supplied or self._has(n) for n in names)
        ]

    def _has(self, name: str) -> bool:
        if name.startswith("~/"):
            path = Path(name).expanduser()
            return os.access(path, os.R_OK) and path.is_file() and path.stat().st_size > 0
        return bool(self.environ.get(name, "").strip())
