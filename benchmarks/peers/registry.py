"""Which peers there are, and what each guarantees."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

from benchmarks.drain import WARM_UP_SHARE
from benchmarks.peers.launchers.java import kafka_streams
from benchmarks.peers.launchers.python import worker
from benchmarks.peers.launchers.restate import restate
from benchmarks.workload import Topics
from tests.rig import ROOT


@dataclass(frozen=True)
class Peer:
    """`launcher` installs it on first use, and gives the argv of its worker, with any server that it needs running."""

    title: str
    guarantee: str
    launcher: Callable[[], AbstractContextManager[list[str]]]
    warm_up_share: float = WARM_UP_SHARE

    @contextmanager
    def launch(self, topics: Topics, database: str = "") -> Iterator[tuple[list[str], dict[str, str]]]:
        """The argv and env of a worker on `topics`, with an empty folder for the block."""
        with self.launcher() as argv, tempfile.TemporaryDirectory() as folder:
            env = {
                "PYTHONPATH": str(ROOT),
                "BENCH_BOOTSTRAP": topics.bootstrap,
                "BENCH_GROUP": topics.name,
                "BENCH_COMMANDS": topics.commands,
                "BENCH_ANSWERS": topics.answers,
                "BENCH_PARTITIONS": str(topics.partitions),
                "BENCH_POSTGRES": database,
                "BENCH_FOLDER": folder,
            }
            yield argv, env


_INBOX = "no fence or outbox"

FASTSTREAM_BATCHES = Peer(
    "FastStream, in batches",
    f"A batch's state commits once; {_INBOX}",
    partial(worker, "faststream", "faststream_batch"),
)
FASTSTREAM_COPY = Peer(
    "FastStream, in batches with COPY",
    f"A batch's rows and state commit once; {_INBOX}",
    partial(worker, "faststream", "faststream_batch", "--notes"),
)
FASTSTREAM_TRANSACTIONS = Peer(
    "FastStream, a transaction for each message",
    f"Row and state commit once; {_INBOX}",
    partial(worker, "faststream", "faststream_each"),
)
FASTSTREAM_STATEMENTS = Peer(
    "FastStream, one statement for each message",
    f"Row and state commit once, if the effect fits the statement; {_INBOX}",
    partial(worker, "faststream", "faststream_each", "--one-statement"),
)
QUIX = Peer(
    "Quix Streams, exactly-once",
    "State and answer commit once, within Kafka",
    partial(worker, "quix", "quix_exactly_once"),
)
KAFKA_STREAMS = Peer(
    "Kafka Streams, exactly-once",
    "State and answer commit once, within Kafka",
    kafka_streams,
    # The JVM is still compiling it for the first several hundred thousand commands.
    warm_up_share=0.5,
)
RESTATE = Peer("Restate, Python SDK", "State commits once; the answer does not wait for that", restate)
DBOS = Peer(
    "DBOS, ordered Kafka consumer",
    "Recorded before it runs; runs again after a crash",
    partial(worker, "dbos", "dbos_ordered"),
)
PIPE = Peer("aiokafka, no journal", "Nothing survives a crash", partial(worker, "aiokafka", "pipe"))
