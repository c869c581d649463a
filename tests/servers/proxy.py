"""A TCP proxy on loopback, for breaking the network between one client and one server."""

import queue
import socket
import threading
import time
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from tests.servers.process import HOST

_CHUNK_BYTES = 256 << 10
_CHUNKS_IN_FLIGHT = 64


def redirect(target: str, port: int) -> str:
    """`target`, a URL or HOST:PORT, aimed at a loopback port instead."""
    if "://" not in target:
        return f"{HOST}:{port}"
    url = urlsplit(target)
    login, at, _ = url.netloc.rpartition("@")
    return url._replace(netloc=f"{login}{at}{HOST}:{port}").geturl()


class Proxy:
    """Forwards to `target`, a HOST:PORT or a PostgreSQL URL. `address` has the same form, and leads here.

    `delay_seconds` is added in each direction, so a round trip gains twice that. It may change at any time.
    """

    address: str

    def __init__(self, target: str, delay_seconds: float = 0.0) -> None:
        self.delay_seconds = delay_seconds
        self._target = target
        url = urlsplit(target if "://" in target else f"//{target}")
        self._server = (url.hostname, url.port or 5432)
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._closed = threading.Event()

    def cut(self) -> None:
        """Drop every connection, and each new one, in a way that both ends notice."""
        with self._lock:
            self._is_cut = True
            _hang_up(*self._sockets)
        self._flowing.set()

    def blackhole(self) -> None:
        """Pass nothing on, not even a close. As with TCP, what was sent meanwhile arrives after `heal`."""
        self._flowing.clear()
        self._is_cut = False

    def heal(self) -> None:
        self._is_cut = False
        self._flowing.set()

    def __enter__(self) -> Self:
        self._listener = socket.create_server((HOST, 0))
        # Closing a listener does not wake `accept` on every system.
        self._listener.settimeout(0.1)
        self.address = redirect(self._target, self._listener.getsockname()[1])
        self._acceptor = _spawn(self._accept)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closed.set()
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        while not self._closed.is_set():
            with suppress(TimeoutError, ConnectionError):
                _spawn(self._serve, self._listener.accept()[0])

    def _serve(self, client: socket.socket) -> None:
        self._flowing.wait()
        with client, suppress(OSError), socket.create_connection(self._server) as server:
            ends = {client, server}
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if self._is_cut:
                    return
                self._sockets |= ends
            replies = _spawn(self._carry, server, client)
            self._carry(client, server)
            replies.join()
            with self._lock:
                self._sockets -= ends

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        # Reading runs ahead of writing, so that a delay adds latency without limiting throughput.
        chunks: queue.Queue[tuple[float, bytes]] = queue.Queue(_CHUNKS_IN_FLIGHT)
        _spawn(self._read, source, chunks)
        while True:
            due, chunk = chunks.get()
            if (wait := due - time.monotonic()) > 0:
                time.sleep(wait)
            self._flowing.wait()
            if not chunk:
                _hang_up(source, sink)
                return
            # A dead sink ends the opposite direction, which hangs up on our source.
            with suppress(OSError):
                sink.sendall(chunk)

    def _read(self, source: socket.socket, chunks: queue.Queue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while chunk := source.recv(_CHUNK_BYTES):
                chunks.put((time.monotonic() + self.delay_seconds, chunk))
        chunks.put((time.monotonic() + self.delay_seconds, b""))


def _spawn(target, *args) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
