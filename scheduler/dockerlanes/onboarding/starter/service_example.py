"""Writes the comment that shows how to give a lane the server that its project seems to use."""

from dockerlanes.onboarding.starter.lane import StarterLane
from dockerlanes.onboarding.starter.servers import server_of

_TEXT = """\
# To give each part of a lane a database of its own, add this variable and this table to it:
#
# env.{variable} = "{url}"
#
# [lanes.{lane}.services.db]
# image = "{image}"
"""
# For the clients of each server: its image, the variable and its URL, and the image's own variables.
_EXAMPLES = {
    "redis": ("redis:7", "REDIS_URL", "redis://{}", None),
    "mongo": ("mongo:7", "DATABASE_URL", "mongodb://{}/test", None),
    "mysql": (
        "mysql:8",
        "DATABASE_URL",
        "mysql://root:test@{}/test",
        'MYSQL_ROOT_PASSWORD = "test", MYSQL_DATABASE = "test"',
    ),
    "": (
        "postgres:17",
        "DATABASE_URL",
        "postgresql://postgres:test@{}/postgres",
        'POSTGRES_PASSWORD = "test"',
    ),
}


def service_example(lanes: list[StarterLane]) -> str | None:
    """Write it for the first lane that has a client, or else the first whose tests start no servers."""
    wanting = [lane for lane in lanes if not lane.starts_servers]
    # Beside a suite that starts its own servers, only another suite may want one.
    if len(wanting) < len(lanes) and not any(lane.example for lane in wanting):
        return None
    lane = next((each for each in wanting if each.driver), wanting[0])
    client = (lane.driver or "").lower()
    image, variable, url, env = next(each for name, each in _EXAMPLES.items() if name in client)
    server = server_of(image)
    assert server
    address = f"${{LANE_SERVICE_DB_{server.port}}}"
    text = _TEXT.format(variable=variable, url=url.format(address), lane=lane.name, image=image)
    ready = f'run = "{server.ready}"' if server.ready else f"port = {server.port}"
    lines = (f"ports = [{server.port}]", env and f"env = {{ {env} }}", f"ready = {{ {ready} }}")
    return text + "".join(f"# {line}\n" for line in lines if line)
