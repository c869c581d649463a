"""DBOS: a durable workflow for each record, in order within a partition.

DBOS dedupes by offset, which misses a command that was produced twice, so it needs the inbox too.
"""

import signal

import orjson
from confluent_kafka import KafkaException, Producer
from dbos import DBOS, KafkaMessage
from psycopg import RawCursor
from psycopg_pool import ConnectionPool

from benchmarks.peers import inbox_sql, job

planner = " ".join(f"-c {name}={value}" for name, value in inbox_sql.PLANNER.items())
pool = ConnectionPool(
    job.POSTGRES,
    min_size=16,
    kwargs={"autocommit": True, "cursor_factory": RawCursor, "options": planner},
    open=False,
)
producer = Producer({"bootstrap.servers": job.BOOTSTRAP, "enable.idempotence": True, "linger.ms": 0})


def raise_failure(error, _record) -> None:
    if error:
        raise KafkaException(error)


# One step, since each costs a checkpoint, and the inbox makes this one safe to repeat.
@DBOS.step()
def apply_and_answer(message: KafkaMessage) -> None:
    command = orjson.loads(message.value)
    identity = command["session_id"], command["command_id"]
    with pool.connection() as database:
        outcome = database.execute(inbox_sql.APPLY_ONE, identity).fetchone()
    answer = orjson.dumps(job.answer(*identity, *outcome))
    producer.produce(job.ANSWERS, answer, message.key, message.partition, on_delivery=raise_failure)
    producer.flush()


@DBOS.kafka_consumer({"bootstrap.servers": job.BOOTSTRAP, "group.id": job.GROUP}, [job.COMMANDS], ordering="partition")
@DBOS.workflow()
def handle(message: KafkaMessage) -> None:
    apply_and_answer(message)


def main() -> None:
    pool.open(wait=True)
    with pool.connection() as database:
        database.execute(inbox_sql.SCHEMA)
    DBOS(
        config={
            "name": "bench",
            "system_database_url": job.POSTGRES,
            "log_level": "WARNING",
            # A partition starts one workflow for each poll, so the default of 1 s would be the whole result.
            "kafka_queue_polling_interval_sec": 0.001,
        }
    )
    DBOS.launch()
    signal.pause()


if __name__ == "__main__":
    main()
