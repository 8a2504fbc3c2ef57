"""`--keep`: marks a failed lane's containers, and says how to get into each."""

from collections.abc import Sequence

from dockerlanes.engine import sweep
from dockerlanes.engine.client import Engine
from dockerlanes.engine.containers import Container


async def keep(engine: Engine, lane: str, containers: Sequence[sweep.Resource]) -> str:
    """Returns the notice. The lane's own container has the shortest name, and so comes first."""
    lines = [f"{lane}: kept until `dockerlanes clean`"]
    for container in sorted(containers, key=lambda each: each.name):
        name = await sweep.keep(engine, container)
        running = (await Container(engine, name).state())["Running"]
        lines.append(
            f"docker exec -it {name} sh" if running else f"docker cp {name}:/PATH .  # it has stopped"
        )
    return "\n".join(lines)
