"""The `schema` command: prints the JSON Schema of a registry file."""

import json

from dockerlanes.registry.schema import registry_schema


def schema() -> None:
    """Print the JSON Schema of a registry file, for editors.

    Example: dockerlanes schema > scenarios/schema.json
    """
    print(json.dumps(registry_schema(), indent=2))
