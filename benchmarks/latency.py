"""From send to settlement at a steady 1,000 a second, and what a worker costs when nothing is sent."""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import product

import orjson
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer

from benchmarks import ours
from benchmarks.builds import CURRENT, RELEASED
from benchmarks.drain import running_worker
from benchmarks.ours import Row, Servers
from benchmarks.peers.registry import PIPE
from benchmarks.workload import Topics, Workload, WrongOutput, check_answers, fresh_topics
from tests.servers import scratch_database

PER_SECOND = 1000
COMMANDS = 15_000
# Start-up, and the first loading of each session.
WARM_UP = 5000
IDLE_SECONDS = 10


def _latencies(topics: Topics, workload: Workload) -> list[float]:
    sent: dict[str, float] = {}

    def send() -> None:
        config = {"bootstrap.servers": topics.bootstrap, "linger.ms": 0, "socket.nagle.disable": True}
        producer = Producer(config | {"partitioner": "murmur2_random", "enable.idempotence": True})
        began = time.monotonic()
        for number, (key, value) in enumerate(workload.records()):
            time.sleep(max(0, began + number / PER_SECOND - time.monotonic()))
            sent[workload.identity(number)[1]] = time.monotonic()
            producer.produce(topics.commands, value, key)
        producer.flush()

    heard: dict[str, float] = {}
    config = {"bootstrap.servers": topics.bootstrap, "group.id": "latency", "socket.nagle.disable": True}
    with closing(Consumer(config | {"enable.auto.commit": False})) as consumer:
        consumer.assign(topics.answer_partitions(OFFSET_BEGINNING))
        sender = threading.Thread(target=send)
        sender.start()
        while len(heard) < workload.commands:
            if (record := consumer.poll(30)) is None:
                raise WrongOutput(f"Only {len(heard)} of {workload.commands} commands were answered.")
            heard.setdefault(orjson.loads(record.value())["command_id"], time.monotonic())
        sender.join()
    check_answers(topics, workload)
    return [heard[command_id] - at for command_id, at in sent.items()][WARM_UP:]


def _percentiles(latencies: list[float]) -> tuple[float, float]:
    cuts = statistics.quantiles(latencies, n=100)
    return cuts[49] * 1000, cuts[98] * 1000


def measure(servers: Servers) -> Iterator[Row]:
    with (
        fresh_topics(servers.kafka, 16) as topics,
        PIPE.launch(topics) as launch,
        running_worker(*launch),
    ):
        median, pipe_p99 = _percentiles(_latencies(topics, Workload(commands=COMMANDS, redelivered=0)))
    yield "The pipe, no journal", f"p50 {median:.1f} ms, p99 {pipe_p99:.1f} ms"
    for kind, build in product(("state", "at_most_once"), (CURRENT, RELEASED)):
        with (
            fresh_topics(servers.kafka, 16) as topics,
            scratch_database(servers.postgres) as database,
            running_worker(*ours.launch(topics, database, build=build)) as worker,
        ):
            median, p99 = _percentiles(_latencies(topics, Workload(commands=COMMANDS, redelivered=0, kind=kind)))
            yield f"{build.title}, {kind}", f"p50 {median:.1f} ms, p99 {p99:.1f} ms ({p99 / pipe_p99:.1f}x the pipe's)"
            if kind == "at_most_once":
                yield f"{build.title}, idle", f"{psutil.Process(worker.pid).cpu_percent(IDLE_SECONDS):.1f}% of a core"
