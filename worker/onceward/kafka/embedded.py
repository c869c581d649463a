"""librdkafka's in-memory cluster, for trying things out. It is not Apache Kafka, and keeps nothing for long."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

# It never lets a member with a shorter session timeout join.
SESSION_SECONDS_MIN = 4


@contextmanager
def embedded_broker(topics: Iterable[str]) -> Iterator[str]:
    """Yield the bootstrap address of a broker that lives in this process. Each topic has four partitions."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    try:
        # It has no call to create a topic, but makes one when asked about it.
        for topic in topics:
            host.list_topics(topic, timeout=10)
        (broker,) = host.list_topics(timeout=10).brokers.values()
        yield f"{broker.host}:{broker.port}"
    finally:
        host.close()
