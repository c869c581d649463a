import os
import socket

import pytest

from tests.cli.refusals import refusing_address
from tests.telemetry.receiver import Receiver


@pytest.fixture(autouse=True)
def _own_variables(monkeypatch):
    """The developer's own collector and proxy must get nothing from these tests."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def refusing():
    with refusing_address() as address:
        yield address


@pytest.fixture
def hanging():
    """An address that takes connections and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"
