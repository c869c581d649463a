"""Real Kafka and PostgreSQL for tests, benchmarks and fault runs.

`kafka_server()` and `postgres_server()` give whatever this machine can offer. A test that breaks a server
starts one of its own from the `Local*` classes. All are context managers, and all stay on loopback.
"""

from tests.servers.kafka import LocalKafka
from tests.servers.pgbouncer import LocalPgbouncer
from tests.servers.postgres import LocalPostgres
from tests.servers.process import ServerUnavailable, free_port
from tests.servers.proxy import Proxy
from tests.servers.resolve import kafka_server, postgres_server
from tests.servers.scratch import scratch_database

__all__ = [
    "LocalKafka",
    "LocalPgbouncer",
    "LocalPostgres",
    "Proxy",
    "ServerUnavailable",
    "free_port",
    "kafka_server",
    "postgres_server",
    "scratch_database",
]
