"""One Kafka and one PostgreSQL for many processes.

The process that lives longest owns them, and starts each when first asked. The others ask over loopback.
"""

import threading
from contextlib import ExitStack
from typing import Self
from xmlrpc.client import Fault, ServerProxy
from xmlrpc.server import SimpleXMLRPCServer

from tests.servers.process import HOST, ServerUnavailable
from tests.servers.resolve import kafka_server, postgres_server

_SERVERS = {"kafka": kafka_server, "postgres": postgres_server}


class SharedServers:
    """The owner's side. Requests are served one at a time, so nothing starts twice."""

    url: str

    def __init__(self) -> None:
        self._running = ExitStack()
        self._outcomes: dict[str, str | Exception] = {}

    def __enter__(self) -> Self:
        self._desk = SimpleXMLRPCServer((HOST, 0), logRequests=False)
        self._desk.register_function(self._address_of, "address_of")
        self.url = f"http://{HOST}:{self._desk.server_address[1]}"
        threading.Thread(target=self._desk.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._running, self._desk:
            self._desk.shutdown()

    def _address_of(self, name: str) -> str:
        if name not in self._outcomes:
            try:
                self._outcomes[name] = self._running.enter_context(_SERVERS[name]())
            except Exception as error:
                # Remembered, so that every worker does not wait for the same failure.
                self._outcomes[name] = error
        outcome = self._outcomes[name]
        if isinstance(outcome, Exception):
            raise Fault(1, f"No {name} server for the tests: {outcome}")
        return outcome


def address_of(name: str, owner_url: str) -> str:
    """Ask the `SharedServers` at `owner_url` for "kafka" or "postgres"."""
    try:
        with ServerProxy(owner_url) as owner:
            return str(owner.address_of(name))
    except Fault as fault:
        raise ServerUnavailable(fault.faultString) from None
