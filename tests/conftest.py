"""The shared fixtures: real servers, and fresh names on them.

Every test shares the same two servers, so each must choose topic, group and app names of its own. They belong
to pytest's main process, which outlives its xdist workers, and start only when a test first asks.
"""

import secrets
from contextlib import ExitStack, closing

import pytest

from tests.rig import Rig
from tests.servers.shared import SharedServers, address_of

_OWNER_URL = pytest.StashKey[str]()


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.stash[_OWNER_URL] = config.workerinput["servers_owner_url"]
    else:
        cleanup = ExitStack()
        config.add_cleanup(cleanup.close)
        config.stash[_OWNER_URL] = cleanup.enter_context(SharedServers()).url


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node) -> None:
    node.workerinput["servers_owner_url"] = node.config.stash[_OWNER_URL]


@pytest.fixture(scope="session")
def kafka(pytestconfig: pytest.Config) -> str:
    """The bootstrap string of a real Kafka."""
    return address_of("kafka", pytestconfig.stash[_OWNER_URL])


@pytest.fixture(scope="session")
def postgres(pytestconfig: pytest.Config) -> str:
    """The URL of a real PostgreSQL."""
    return address_of("postgres", pytestconfig.stash[_OWNER_URL])


@pytest.fixture
def rig(kafka, postgres, tmp_path):
    """A fresh app name on the real servers."""
    with closing(Rig(kafka, postgres, tmp_path)) as rig:
        yield rig


@pytest.fixture(params=["sqlite", "postgres"])
def journal_url(request, tmp_path) -> str:
    """Each journal in turn. Pair it with `app_name`, since PostgreSQL is shared."""
    return f"sqlite:///{tmp_path}/journal.db" if request.param == "sqlite" else request.getfixturevalue("postgres")


@pytest.fixture
def app_name() -> str:
    return f"test-{secrets.token_hex(5)}"
