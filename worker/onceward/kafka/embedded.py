"""librdkafka's in-memory cluster, for trying things out. It is not Apache Kafka, and keeps nothing for long."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

DESCRIPTION = "librdkafka's in-memory cluster (a stand-in, not Apache Kafka)"
PARTITIONS = 4
# It never lets a member with a shorter session timeout join.
SESSION_SECONDS_MIN = 4
_ANSWER_SECONDS = 30


@contextmanager
def embedded_broker() -> Iterator[str]:
    """Yield the loopback address of a broker that lives in this process."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    try:
        (broker,) = host.list_topics(timeout=_ANSWER_SECONDS).brokers.values()
        yield f"{broker.host}:{broker.port}"
    finally:
        host.close()


def create_topics(address: str, topics: Iterable[str]) -> None:
    """It has no call to create a topic, but makes one when a producer asks about it."""
    producer = Producer({"bootstrap.servers": address, "log_level": 0})
    try:
        for topic in topics:
            producer.list_topics(topic, timeout=_ANSWER_SECONDS)
    finally:
        producer.close()


def connection_settings(address: str) -> dict[str, object]:
    return {"bootstrap": address, "security_protocol": "PLAINTEXT", "session_seconds": SESSION_SECONDS_MIN}
