"""The work that every system is given, and what counts as having done it.

For each command a system dedupes by (session id, command id), adds one to the session's counter, and answers
with JSON that has at least `session_id`, `command_id`, `duplicate`, and `result`: the counter after it.
"""

import hashlib
import random
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

# For each hexadecimal digit, a letter of two, three or four bytes.
_BEYOND_ASCII = str.maketrans("0123456789abcdef", "éñüßжщλω注文確認한글🙂🚀")


class WrongOutput(Exception):
    """The system did not do the work, so its time does not count."""


@dataclass(frozen=True)
class Workload:
    """`commands` counts records, redeliveries included. The default payload makes each about 250 bytes."""

    commands: int = 100_000
    sessions: int = 1_000
    partitions: int = 16
    redelivered: float = 0.05
    payload_bytes: int = 130
    kind: str = "count"
    seed: int = 1
    nested: bool = False
    ascii: bool = True

    def scaled(self, factor: float) -> "Workload":
        return replace(self, commands=round(self.commands * factor))

    def deliveries(self) -> Iterator[int]:
        """The number of the command in each record. A redelivery repeats any earlier one, near or far."""
        chance = random.Random(self.seed)
        distinct = 0
        for _ in range(self.commands):
            if distinct and chance.random() < self.redelivered:
                yield chance.randrange(distinct)
            else:
                yield distinct
                distinct += 1

    def identity(self, number: int) -> tuple[str, str]:
        """The session and command id. Sessions take turns, so `sessions=commands` makes each one new."""
        return f"{'session' if self.ascii else 'сессия'}-{number % self.sessions}", self._noise("id", number, 32)

    def payload(self, number: int) -> dict:
        # Those letters take 2.6 bytes on average.
        note = self._noise("note", number, self.payload_bytes if self.ascii else int(self.payload_bytes / 2.6))
        return _order(number, note) if self.nested else {"note": note}

    def counter_after(self, number: int) -> int:
        return number // self.sessions + 1

    def records(self) -> Iterator[tuple[bytes, bytes]]:
        """The key and value of each record, in order."""
        for number in self.deliveries():
            session_id, command_id = self.identity(number)
            command = {
                "session_id": session_id,
                "command_id": command_id,
                "command_kind": self.kind,
                "payload": self.payload(number),
            }
            yield session_id.encode(), orjson.dumps(command)

    def _noise(self, purpose: str, number: int, length: int) -> str:
        # Derived rather than stored, so that millions of commands take no memory.
        digits = hashlib.shake_128(f"{self.seed}/{purpose}/{number}".encode()).hexdigest(length // 2)
        return digits if self.ascii else digits.translate(_BEYOND_ASCII)


def _order(number: int, noise: str) -> dict:
    """A payload of about 400 bytes and four levels, with every type that JSON has."""
    lines = [
        {
            "item": noise[at : at + 12],
            "count": 1 + (number + at) % 5,
            "price": (number + at) % 9973 / 100,
            "tags": ["new"],
        }
        for at in (0, 12, 24, 36)
    ]
    customer = {"id": number, "address": {"street": noise[48:72], "city": noise[72:82], "floor": None}}
    return {"customer": customer, "lines": lines, "gift": number % 7 == 0}


@dataclass(frozen=True)
class Topics:
    """The two topics of one run, named as an Onceward app called `name` would name them."""

    bootstrap: str
    name: str
    partitions: int

    @property
    def commands(self) -> str:
        return f"{self.name}.commands"

    @property
    def answers(self) -> str:
        return f"{self.name}.settlements"

    def answer_partitions(self, offset: int) -> list[TopicPartition]:
        return [TopicPartition(self.answers, partition, offset) for partition in range(self.partitions)]


@contextmanager
def fresh_topics(bootstrap: str, partitions: int) -> Iterator[Topics]:
    """Empty topics under a new name. Afterwards they go, with all that the system made under that name."""
    topics = Topics(bootstrap, f"bench-{secrets.token_hex(6)}", partitions)
    admin = AdminClient({"bootstrap.servers": bootstrap, "log_level": 3})
    wanted = [
        NewTopic(topics.commands, partitions),
        # The broker's clock times every system alike, whatever each puts in its own timestamps.
        NewTopic(topics.answers, partitions, config={"message.timestamp.type": "LogAppendTime"}),
    ]
    for created in admin.create_topics(wanted).values():
        created.result()
    try:
        yield topics
    finally:
        ours = [topic for topic in admin.list_topics(timeout=30).topics if topics.name in topic]
        for deleted in admin.delete_topics(ours).values():
            deleted.result()


@contextmanager
def prefilled(bootstrap: str, workload: Workload) -> Iterator[Topics]:
    with fresh_topics(bootstrap, workload.partitions) as topics:
        prefill(topics, workload)
        yield topics


def prefill(topics: Topics, workload: Workload) -> None:
    def raise_failure(error, _record) -> None:
        raise KafkaException(error)

    producer = Producer(
        {
            "bootstrap.servers": topics.bootstrap,
            "partitioner": "murmur2_random",  # As Java and aiokafka choose; librdkafka's default differs.
            "enable.idempotence": True,
            # A new partition refuses writes for a moment, and a later batch must not overtake the retry.
            "max.in.flight": 1,
            "linger.ms": 50,
            "delivery.report.only.error": True,
            "on_delivery": raise_failure,
        }
    )
    queued_bytes = 0
    for key, value in workload.records():
        producer.produce(topics.commands, value, key)
        queued_bytes += len(value)
        if queued_bytes > 8 << 20:  # Within the producer's queue, in records as well as bytes.
            producer.flush()
            queued_bytes = 0
    producer.flush()


def check_answers(topics: Topics, workload: Workload, patience_seconds: float = 30) -> list[int]:
    """Read committed answers until every delivery has one, and return when each was appended, in ms.

    Each must carry its command's place in its session. So no command counted twice, none was out of order,
    and every counter ends at its session's number of distinct commands. An answer may be published again.
    """
    owed = Counter(workload.deliveries())
    numbers = {workload.identity(number): number for number in owed}
    # Each command needs one answer as new, and one as a duplicate for each redelivery.
    owed_as_new = set(owed)
    owed.subtract(owed_as_new)
    appended_ms: list[int] = []
    with closing(_committed_answers(topics, patience_seconds)) as answers:
        for timestamp_ms, answer in answers:
            number = numbers.get((answer.get("session_id"), answer.get("command_id")))
            if number is None:
                raise WrongOutput(f"An answer to no command that was sent: {answer}")
            if answer.get("result") != workload.counter_after(number):
                raise WrongOutput(f"The result should be {workload.counter_after(number)}: {answer}")
            if answer.get("duplicate") is False and number in owed_as_new:
                owed_as_new.remove(number)
            elif answer.get("duplicate") is True and owed[number]:
                owed[number] -= 1
            else:
                continue
            appended_ms.append(timestamp_ms)
            if len(appended_ms) == workload.commands:
                return appended_ms
    raise WrongOutput(
        f"Unanswered after {patience_seconds:g} s of silence:"
        f" {len(owed_as_new)} commands and {owed.total()} redeliveries."
    )


def check_rejections(topics: Topics, workload: Workload, patience_seconds: float = 30) -> list[int]:
    """Like `check_answers`, for a workload of which every record must be rejected."""
    appended_ms: dict[tuple[int, int], int] = {}
    with closing(_committed_answers(topics, patience_seconds)) as answers:
        for timestamp_ms, answer in answers:
            if answer["type"] != "rejected":
                raise WrongOutput(f"This should have been rejected: {answer}")
            appended_ms.setdefault((answer["source"]["partition"], answer["source"]["offset"]), timestamp_ms)
            if len(appended_ms) == workload.commands:
                return list(appended_ms.values())
    raise WrongOutput(f"Only {len(appended_ms)} of {workload.commands} records were rejected.")


def _committed_answers(topics: Topics, patience_seconds: float) -> Iterator[tuple[int, dict]]:
    settings = {
        "bootstrap.servers": topics.bootstrap,
        "group.id": f"{topics.name}-check",
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
        "fetch.queue.backoff.ms": 10,
    }
    with closing(Consumer(settings)) as consumer:
        consumer.assign(topics.answer_partitions(OFFSET_BEGINNING))
        last_heard = time.monotonic()
        while time.monotonic() - last_heard < patience_seconds:
            for record in consumer.consume(10_000, timeout=0.1):
                if record.error():
                    raise KafkaException(record.error())
                last_heard = time.monotonic()
                yield record.timestamp()[1], orjson.loads(record.value())
