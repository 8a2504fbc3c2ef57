"""What is known about common servers' images: their ports, and how to tell that they are ready."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    # Matches the last part of an image's name.
    names: str
    port: int
    # A command that exits 0 once it is ready. Without one, an open port tells.
    ready: str | None = None
    # Another port is set by this variable, or else by `--port` after this program.
    port_variable: str | None = None
    program: str | None = None
    keeps_schema: bool = False


# The commands ask over TCP, since these images first set themselves up on a socket alone.
_SERVERS = (
    Server(
        "postgres(ql)?|postgis|pgvector|timescaledb.*",
        5432,
        "pg_isready -h 127.0.0.1",
        "PGPORT",
        keeps_schema=True,
    ),
    Server(
        "mysql(-server)?|percona(-server)?",
        3306,
        "mysqladmin ping -h 127.0.0.1",
        "MYSQL_TCP_PORT",
        keeps_schema=True,
    ),
    Server(
        "mariadb",
        3306,
        "$(command -v mariadb-admin || echo mysqladmin) ping -h 127.0.0.1",
        "MYSQL_TCP_PORT",
        keeps_schema=True,
    ),
    Server("redis(-stack.*)?", 6379, program="redis-server"),
    Server("valkey", 6379, program="valkey-server"),
    Server("mongo(db)?", 27017, program="mongod", keeps_schema=True),
    Server("memcached", 11211, program="memcached"),
    Server("rabbitmq", 5672, port_variable="RABBITMQ_NODE_PORT"),
    Server("elasticsearch|opensearch", 9200),
    Server("clickhouse(-server)?", 8123, keeps_schema=True),
    Server("minio", 9000),
    Server("nats", 4222),
)


def server_of(image: str | None) -> Server | None:
    name = re.split("[:@]", (image or "").rpartition("/")[2])[0]
    return next((server for server in _SERVERS if re.fullmatch(server.names, name)), None)
