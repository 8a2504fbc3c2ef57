"""TLS settings for the engine and the cluster."""

import ssl
from pathlib import Path

File = str | Path | None


def tls_context(authority: File, certificate: File, key: File, *, verify: bool) -> ssl.SSLContext:
    """Make a context that accepts what `docker` and `kubectl` do.

    From Python 3.13 the default one refuses a CA without a key usage, as made by Docker's guide and older clusters.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority:
        context.load_verify_locations(authority)
    else:
        context.load_default_certs()
    if certificate:
        context.load_cert_chain(certificate, key)
    return context
