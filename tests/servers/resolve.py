"""Where a server comes from: the environment, else a container, else a local process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tests.servers.containers import docker_answers, kafka_container, postgres_container
from tests.servers.kafka import LocalKafka
from tests.servers.postgres import LocalPostgres

KAFKA_VARIABLE = "ONCEWARD_TEST_BOOTSTRAP"
POSTGRES_VARIABLE = "ONCEWARD_TEST_POSTGRES"


@contextmanager
def kafka_server() -> Iterator[str]:
    """A bootstrap string."""
    if bootstrap := os.environ.get(KAFKA_VARIABLE):
        yield bootstrap
    elif docker_answers():
        with kafka_container() as bootstrap:
            yield bootstrap
    else:
        with LocalKafka() as server:
            yield server.bootstrap


@contextmanager
def postgres_server() -> Iterator[str]:
    """A postgresql:// URL."""
    if url := os.environ.get(POSTGRES_VARIABLE):
        yield url
    elif docker_answers():
        with postgres_container() as url:
            yield url
    else:
        with LocalPostgres() as server:
            yield server.url
