"""What `doctor` says of the lanes that are up."""

from dockerlanes.backends.docker.attached import inspect_services, why_broken
from dockerlanes.clients.docker.client import Engine
from dockerlanes.onboarding.findings import Finding
from dockerlanes.store.layout import Store
from dockerlanes.store.up_lanes import up_lanes

_TIMEOUT_SECONDS = 15.0


async def check_up(store: Store, *, has_engine: bool) -> list[Finding]:
    found, up = [], up_lanes(store)
    engine = await Engine.connect(_TIMEOUT_SECONDS) if up and has_engine else None
    for name, each in up.items():
        if engine and (problem := why_broken(each, await inspect_services(engine, each))):
            remedy = (
                f"Start it anew with `dockerlanes up {name}`, or remove it with `dockerlanes down {name}`."
            )
            found.append(Finding("up", "warning", f"{name}: {problem}", remedy))
        else:
            found.append(Finding("up", "ok", str(each.record)))
    return found
