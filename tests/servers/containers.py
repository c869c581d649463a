"""Kafka and PostgreSQL through testcontainers. The imports are slow, so each waits until it is needed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from tests.servers import kafka, postgres
from tests.servers.process import START_SECONDS

# Apache Kafka 3.9: the newest line whose start-up scripts testcontainers knows how to drive.
KAFKA_IMAGE = "confluentinc/cp-kafka:7.9.0"
POSTGRES_IMAGE = "postgres:17"


def docker_answers() -> bool:
    import docker

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def kafka_container() -> Iterator[str]:
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer(KAFKA_IMAGE).with_kraft()
    for name, value in (kafka.TEST_SETTINGS | kafka.replication_settings(1)).items():
        container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", str(value))
    try:
        yield container.start(timeout=START_SECONDS).get_bootstrap_server()
    finally:
        container.stop()


@contextmanager
def postgres_container() -> Iterator[str]:
    from testcontainers.community.postgres import PostgresContainer

    options = " ".join(f"-c {name}={value}" for name, value in postgres.TEST_SETTINGS.items())
    with PostgresContainer(POSTGRES_IMAGE, driver=None).with_command(f"postgres {options}") as container:
        yield container.get_connection_url()
