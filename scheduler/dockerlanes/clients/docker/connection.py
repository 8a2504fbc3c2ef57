"""Byte connections to the engine, which one thread may read while another writes."""

import socket
import ssl
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from dockerlanes.clients.docker.endpoint import Endpoint

READ_SIZE = 1 << 18


class Connection:
    def __init__(self, stream: socket.socket) -> None:
        self.socket = stream

    def receive(self) -> bytes:
        """Return the next bytes, or none at the end."""
        return self.socket.recv(READ_SIZE)

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def send_end(self) -> None:
        """Close the sending half only: that is how a container's stdin ends."""
        self.socket.shutdown(socket.SHUT_WR)


class _TlsConnection(Connection):
    """An `SSLSocket` can neither close one half nor serve two threads, so the records pass through memory."""

    def __init__(self, stream: socket.socket, context: ssl.SSLContext, host: str | None) -> None:
        super().__init__(stream)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._lock = threading.Lock()
        self._ended = False
        while True:
            try:
                self._tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                stream.sendall(self._outgoing.read())
                if not (records := stream.recv(READ_SIZE)):
                    raise ConnectionResetError("the TLS handshake was cut short") from None
                self._incoming.write(records)
        self._unread = self._decrypt(b"")

    def receive(self) -> bytes:
        data, self._unread = self._unread, b""
        while not data and not self._ended and (records := super().receive()):
            data = self._decrypt(records)
        return data

    def send(self, data: bytes) -> None:
        with self._lock:
            self._tls.write(data)
            records = self._outgoing.read()
        super().send(records)

    def send_end(self) -> None:
        with self._lock:
            with suppress(ssl.SSLWantReadError):
                self._tls.unwrap()
            records = self._outgoing.read()
        super().send(records)

    def _decrypt(self, records: bytes) -> bytes:
        parts = []
        with self._lock, suppress(ssl.SSLWantReadError):
            self._incoming.write(records)
            with suppress(ssl.SSLZeroReturnError):
                while part := self._tls.read(READ_SIZE):
                    parts.append(part)
            self._ended = True
        return b"".join(parts)


def connect(endpoint: Endpoint) -> Connection:
    """Open a connection to a unix or TCP endpoint. It blocks."""
    if endpoint.socket_path:
        stream = socket.socket(socket.AF_UNIX)
    else:
        address = urlsplit(endpoint.address)
        stream = socket.create_connection(
            (address.hostname, address.port or (2376 if endpoint.certificates else 2375))
        )
    try:
        if endpoint.socket_path:
            stream.connect(endpoint.socket_path)
            return Connection(stream)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if endpoint.certificates:
            return _TlsConnection(stream, endpoint.tls_context(), address.hostname)
        return Connection(stream)
    except OSError:
        stream.close()
        raise
