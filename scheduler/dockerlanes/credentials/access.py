"""Which variables and files each lane must have, may have, and must not see."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from dockerlanes.credentials.masking import Masker
from dockerlanes.registry.lanes import Lane
from dockerlanes.registry.models import Provider, Registry
from dockerlanes.registry.overrides import PREFIX, VARIABLES

_OF_A_LANE = re.compile(r"LANE_(CACHE|INDEX|TOTAL|SHARD|FILES|ENV|(IMAGE|PACKAGE|SERVICE)_.+)")


def ring_variables(name: str, environ: Mapping[str, str]) -> list[str]:
    """NAME, NAMES, NAME_1, NAME_2…, as far as they are set."""
    numbered = [each for each in environ if re.fullmatch(rf"{re.escape(name)}_[0-9]+", each)]
    ordered = [name, f"{name}S", *sorted(numbered, key=lambda each: int(each.rpartition("_")[2]))]
    return [each for each in ordered if environ.get(each, "").strip()]


def ring(name: str, environ: Mapping[str, str]) -> list[str]:
    keys = [
        key.strip()
        for variable in ring_variables(name, environ)
        for key in (re.split("[,;]", environ[variable]) if variable == f"{name}S" else [environ[variable]])
    ]
    return list(dict.fromkeys(filter(None, keys)))


class Access:
    def __init__(self, registry: Registry, environ: Mapping[str, str]) -> None:
        self._registry = registry
        self.environ = dict(environ)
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

    def missing_for_build(self, name: str) -> list[str]:
        build = self._registry.images.get(name) or self._registry.packages.get(name)
        return [variable for variable in build.secrets if not self._has(variable)] if build else []

    def rings(self, provider: Provider) -> dict[str, list[str]]:
        """The keys for each of the provider's variables that has any. Without `rotate` there is one."""
        if provider.rotate:
            return {name: keys for name in provider.variables if (keys := ring(name, self.environ))}
        return {name: [self.environ[name]] for name in provider.variables if self._has(name)}

    def home_files(self, providers: Iterable[str]) -> dict[str, Path]:
        """The providers' files that exist, by their place in a home."""
        names = [path for name in providers for path in self._registry.providers[name].home_files]
        return {name.removeprefix("~/"): Path(name).expanduser() for name in names if self._has(name)}

    def guarded(self) -> set[str]:
        """Every variable that holds a secret of some lane, provider or broker."""
        names = {name for lane in self._registry.lanes.values() for name in lane.all_secrets}
        for build in (*self._registry.images.values(), *self._registry.packages.values()):
            names.update(build.secrets)
        for provider in self._registry.providers.values():
            for variable in provider.variables:
                names.update([variable], ring_variables(variable, self.environ))
            if provider.lease:
                names.update([provider.lease.token_env], provider.lease.env)
        return names

    @cached_property
    def masker(self) -> Masker:
        """It knows every secret of the registry, also those of lanes that do not run."""
        providers = self._registry.providers
        keys = [
            key for each in providers.values() for name in each.variables for key in ring(name, self.environ)
        ]
        masker = Masker([*keys, *(self.environ[name] for name in self.guarded() if self._has(name))])
        for file in self.home_files(providers).values():
            masker.add_document(file.read_bytes())
        return masker

    def inherited(self) -> dict[str, str]:
        """What every host command may see: no secret, no setting of ours, nothing of an enclosing lane."""
        leases = [provider.lease for provider in self._registry.providers.values() if provider.lease]
        hidden = self.guarded() | {lease.url_env for lease in leases}
        suffixes = {*VARIABLES.values(), "LANES", "REGISTRY"}
        ours = (PREFIX, self._registry.settings.env_prefix or PREFIX)

        def is_setting(name: str) -> bool:
            rests = [name.removeprefix(prefix) for prefix in ours if name.startswith(prefix)]
            return any(rest in suffixes or rest.endswith("_LIMIT") for rest in rests)

        return {
            name: value
            for name, value in self.environ.items()
            if name not in hidden and not is_setting(name) and not _OF_A_LANE.fullmatch(name)
        }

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
            return path.is_file() and path.stat().st_size > 0
        return bool(self.environ.get(name, "").strip())
