"""One app's topics and journal on the real servers, with ways to run workers on them and read what they wrote."""

import asyncio
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from onceward import Client, Settings
from onceward.kafka import topics
from onceward.kafka.connection import Connection
from onceward.run import run_worker

ROOT = Path(__file__).resolve().parent.parent
ONCEWARD = str(Path(sys.executable).with_name("onceward"))
PATIENCE_SECONDS = 90


async def eventually(probe, seconds=PATIENCE_SECONDS):
    """The first true value of `probe()`, which may be async. The wait is long, and is never what is tested."""
    deadline = time.monotonic() + seconds
    while True:
        value = probe()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        await asyncio.sleep(0.02)


class WorkerProcess(subprocess.Popen):
    def __init__(self, argv, env, log_path):
        self.log_path = log_path
        with log_path.open("wb") as log:
            super().__init__(argv, env=env, cwd=ROOT, stdout=log, stderr=log, stdin=subprocess.DEVNULL)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    async def exited(self):
        await eventually(lambda: self.poll() is not None)
        return self.returncode

    async def stop(self, how=signal.SIGTERM):
        self.send_signal(how)
        return await self.exited()


class Rig:
    """An app under test takes its name from `TEST_APP`, and may keep files in `TEST_FOLDER`."""

    def __init__(self, bootstrap, journal, folder, **settings):
        self.name = f"test-{secrets.token_hex(5)}"
        self.bootstrap = bootstrap
        self.journal = journal
        self.folder = Path(folder)
        self.options = {"bootstrap": bootstrap, "journal": journal, "partitions": 4, "lease_seconds": 4, **settings}
        self.processes = []

    def settings(self, **changes):
        return Settings(**self.options | changes)

    def env(self, env=None, **changes):
        variables = {f"ONCEWARD_{name.upper()}": str(value) for name, value in (self.options | changes).items()}
        return {**os.environ, **variables, "TEST_APP": self.name, "TEST_FOLDER": str(self.folder), **(env or {})}

    def client(self, **changes):
        return Client(self.name, self.settings(**changes))

    async def create_topics(self):
        settings = self.settings()
        await topics.create_missing(Connection(settings), settings.topics(self.name), settings.partitions)

    def spawn(self, *arguments, env=None, **changes):
        """Start `onceward ARGUMENTS`, such as ("run", "tests.apps.shop:app"). It is killed with the rig."""
        log_path = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(WorkerProcess([ONCEWARD, *arguments], self.env(env, **changes), log_path))
        return self.processes[-1]

    async def cli(self, *arguments, input=None, env=None, **changes):
        options = {"input": input, "env": self.env(env, **changes), "cwd": ROOT, "timeout": PATIENCE_SECONDS}
        return await asyncio.to_thread(
            subprocess.run, [ONCEWARD, *arguments], capture_output=True, text=True, **options
        )

    @asynccontextmanager
    async def worker(self, app, **changes):
        """A worker in this process. `app` must be named `rig.name`."""
        await self.create_topics()
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(run_worker(app, self.settings(**changes), stop))
            yield
            stop.set()

    def produce(self, records, topic="commands", **config):
        """Write raw records, each the keyword arguments of confluent-kafka's `produce`."""
        producer = Producer({"bootstrap.servers": self.bootstrap, "enable.idempotence": True, **config})
        failures = []
        for record in records:
            producer.produce(f"{self.name}.{topic}", on_delivery=lambda error, _: failures.append(error), **record)
            if len(producer) > 50_000:
                producer.flush(PATIENCE_SECONDS)
        assert producer.flush(PATIENCE_SECONDS) == 0
        assert not any(failures), set(map(str, failures))

    def records(self, topic):
        """All that a topic holds now, such as "settlements" or "dead-letters", read by another client."""
        return list(self.stream(topic))

    def stream(self, topic):
        """`records`, one at a time."""
        name = f"{self.name}.{topic}"
        config = {
            "bootstrap.servers": self.bootstrap,
            "group.id": "rig",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        with closing(Consumer(config)) as consumer:
            unread = set(consumer.list_topics(name, timeout=PATIENCE_SECONDS).topics[name].partitions)
            consumer.assign([TopicPartition(name, partition, OFFSET_BEGINNING) for partition in unread])
            deadline = time.monotonic() + PATIENCE_SECONDS
            while unread:
                assert time.monotonic() < deadline, f"{name} could not be read to its end"
                for record in consumer.consume(10_000, timeout=0.02):
                    if record.error() is None:
                        yield record
                        deadline = time.monotonic() + PATIENCE_SECONDS
                    elif record.error().name() == "_PARTITION_EOF":
                        unread.discard(record.partition())

    async def read(self, topic="settlements", at_least=0):
        """A topic's records as JSON, once it has so many."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(found := await asyncio.to_thread(self.records, topic)) < at_least:
            assert time.monotonic() < deadline, f"{topic} has only {len(found)} of {at_least} records"
            await asyncio.sleep(0.1)
        return [orjson.loads(record.value()) for record in found]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
            print(f"--- {' '.join(process.args[1:])}\n{process.log[-4000:]}")
