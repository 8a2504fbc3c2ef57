"""The keys that make a Compose project the attempt's own, and keep it off what is someone else's."""

from collections.abc import Mapping

from dockerlanes.backends.docker.backend import DockerBackend
from dockerlanes.backends.docker.compose.command import Replacement, literal, moved_ports
from dockerlanes.backends.spec import AttemptSpec
from dockerlanes.clients.docker import sweep
from dockerlanes.clients.docker.client import Json


async def override_keys(
    spec: AttemptSpec, backend: DockerBackend, model: Json, with_all_profiles: Json, images: Mapping[str, str]
) -> Json:
    labels = {key: literal(value) for key, value in spec.labels.items()}
    override: Json = {"services": {}, "networks": {}, "volumes": {}}
    for name in model.get("services") or ():
        built = {"image": images[name], "pull_policy": "never"} if name in images else {}
        ports = moved_ports(model["services"][name], backend.machine.publish_on)
        override["services"][name] = {"labels": labels, **ports, **built}
    for kind in ("networks", "volumes"):
        for name, keys in ((with_all_profiles.get(kind) or {}) | (model.get(kind) or {})).items():
            if keys.get("external"):
                continue
            is_fixed = not keys["name"].startswith(f"{spec.key}_")
            found = await sweep.labels_of(backend.engine, kind, keys["name"]) if is_fixed else None
            if kind == "volumes" and is_fixed and _needs_own_name(spec, found):
                override[kind][name] = {"labels": labels, "name": f"{spec.key}_{name}"}
            elif found is not None:
                # Compose would make it anew because our labels differ, and a lane's `down` would remove it.
                override[kind][name] = Replacement(name=keys["name"], external=True)
            elif name in (model.get(kind) or ()):
                # Another project may take a fixed volume over, and then no later sweep must remove it.
                override[kind][name] = {"labels": {} if kind == "volumes" and is_fixed else labels}
                if kind == "networks" and keys.get("driver", "bridge") == "bridge":
                    options = await backend.networks.bridge_options() | keys.get("driver_opts", {})
                    override[kind][name]["driver_opts"] = options
    return override


def _needs_own_name(spec: AttemptSpec, existing: Mapping[str, str] | None) -> bool:
    """Tell whether a volume's fixed name is another project's, or may become that while ours is left up."""
    if existing is None:
        return spec.stays_up or spec.run.options.keep
    return sweep.COMPOSE_PROJECT_LABEL in existing
