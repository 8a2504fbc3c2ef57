"""Finds the engine that the `docker` command would use."""

import os
from typing import Any

from docker.context import ContextAPI
from docker.errors import DockerException
from docker.utils import kwargs_from_env

from dockerlanes.errors import InputError


def find_endpoint() -> dict[str, Any]:
    """`base_url` and `tls` for the SDK's client."""
    try:
        if os.environ.get("DOCKER_HOST"):
            return dict(kwargs_from_env())
        name = os.environ.get("DOCKER_CONTEXT") or None
        # The SDK would silently take an unknown context for the local engine.
        if ContextAPI.get_context(name) is None:
            raise InputError(
                f"the Docker context {name or 'that is current'} does not exist: see `docker context ls`"
            )
        return dict(ContextAPI.kwargs_from_context(name))
    except DockerException as error:
        raise InputError(f"the Docker settings are not valid: {error}") from error
