"""Every use of a library's private or undocumented parts, so that an upgrade can break only this file.

pyproject.toml caps these libraries' versions. Each function imports only the library that it needs.
"""

import io
import socket
import ssl
from collections.abc import Mapping
from typing import Any

from dockerlanes.clients.tls import tls_context


def docker_url(api: Any, path: str) -> str:
    return str(api._url(path))


def docker_request(api: Any, method: str, path: str, **options: Any) -> Any:
    """Send a request that the SDK has no streaming method for, and return the unread response."""
    response = api.request(method, docker_url(api, path), timeout=api.timeout, stream=True, **options)
    api._raise_for_status(response)
    return response


def set_docker_api_version(api: Any, version: str) -> None:
    api._version = version


def docker_proxy_variables(api: Any) -> dict[str, str]:
    return dict(api._proxy_configs.get_environment())


def use_one_docker_pool(api: Any) -> None:
    """Stop the SDK from keeping a pool for each URL: it closes pools that other threads are about to use."""
    from docker.transport import UnixHTTPAdapter

    adapter: Any = api.adapters.get("http+docker://")
    if isinstance(adapter, UnixHTTPAdapter):
        pool = adapter.get_connection(api.base_url)
        adapter.get_connection = lambda *_: pool  # type: ignore[method-assign]


def use_docker_tls(api: Any, context: ssl.SSLContext) -> None:
    """Make every request use this context as it is. `requests` would load its own certificates into it."""
    import urllib3

    pool = urllib3.connection_from_url(api.base_url, ssl_context=context, maxsize=32)
    adapter = api.get_adapter(api.base_url)
    adapter.get_connection = adapter.get_connection_with_tls_context = lambda *_, **__: pool
    adapter.cert_verify = lambda *_: None
    if context.verify_mode == ssl.CERT_NONE:
        # The user chose so, and would be told at every request.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)


def hijack(response: Any) -> tuple[io.BufferedReader, socket.socket]:
    """Return the buffered file and the socket under a response of `requests`.

    The SDK reads the bare socket, which loses what came with the headers and stalls over TLS.
    """
    file = response.raw._fp.fp
    return file, file.raw._sock


def load_kubeconfig(configuration: Any, paths: str, context: str | None) -> Any:
    """Fill in a Kubernetes client's configuration, and return the context that was chosen."""
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    loader = KubeConfigLoader(KubeConfigMerger(paths).config, context, config_base_path=None)
    loader.load_and_set(configuration)
    return loader.current_context


def kubernetes_pool(configuration: Any) -> Any:
    """Return a `urllib3.PoolManager` with the cluster's certificates and proxy."""
    from kubernetes.client import ApiClient

    pools = ApiClient(configuration).rest_client.pool_manager
    if configuration.host.startswith("https:"):
        files = [pools.connection_pool_kw.pop(name, None) for name in ("ca_certs", "cert_file", "key_file")]
        pools.connection_pool_kw["ssl_context"] = tls_context(*files, verify=configuration.verify_ssl)
    return pools


def kubernetes_websocket(configuration: Any, url: str, headers: Mapping[str, str]) -> Any:
    from kubernetes.stream.ws_client import create_websocket

    return create_websocket(configuration, url, headers)
