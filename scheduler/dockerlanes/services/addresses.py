"""The LANE_SERVICE_<NAME>_<PORT> variables, which tell a lane where its services listen."""

from collections.abc import Mapping

from dockerlanes.registry.lanes import Service, ServicePort, port_number, port_variables

Address = tuple[str, int]


def host_and_port(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def variables(service: str, addresses: Mapping[ServicePort, Address]) -> dict[str, str]:
    """Return one service's variables: each address whole, and in its two parts."""
    found: dict[str, str] = {}
    for name, port in port_variables(service, addresses).items():
        host, number = address = addresses[port]
        found |= {name: host_and_port(address), f"{name}_HOST": host, f"{name}_PORT": str(number)}
    return found


def by_host_name(services: Mapping[str, Service]) -> dict[str, str]:
    """Return the variables for a lane in a container or a pod, where each service's name is a host name."""
    found: dict[str, str] = {}
    for name, service in services.items():
        found |= variables(name, {port: (name, port_number(port)) for port in service.published})
    return found
