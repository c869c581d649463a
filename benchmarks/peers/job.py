"""What the peers' workers share: the registry's settings, their tuning, and the form of an answer."""

import gc
import os
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

BOOTSTRAP = os.environ["BENCH_BOOTSTRAP"]
GROUP = os.environ["BENCH_GROUP"]
COMMANDS = os.environ["BENCH_COMMANDS"]
ANSWERS = os.environ["BENCH_ANSWERS"]
PARTITIONS = int(os.environ["BENCH_PARTITIONS"])
POSTGRES = os.environ["BENCH_POSTGRES"]
FOLDER = os.environ["BENCH_FOLDER"]

BATCH_RECORDS = 5_000
AIOKAFKA_PRODUCER = {"enable_idempotence": True, "max_batch_size": 1_000_000}
_ANSWERS_PER_KAFKA_BATCH = 2_500  # Well within `max_batch_size`.

# For every peer alike: by default the collector walks each batch many times over, and finds no cycles.
gc.set_threshold(100_000)


def answer(session_id: str, command_id: str, result: int, duplicate: bool) -> dict:
    return {"session_id": session_id, "command_id": command_id, "duplicate": duplicate, "result": result}


def kafka_batches(records: Sequence, answers: Sequence[dict]) -> Iterator[tuple[int, list]]:
    """Pair each record with its answer, in runs for one partition.

    An answer has its command's key, and so its partition, which spares aiokafka's slow partitioner.
    """
    for partition, pairs in groupby(zip(records, answers, strict=True), lambda pair: pair[0].partition):
        while batch := list(islice(pairs, _ANSWERS_PER_KAFKA_BATCH)):
            yield partition, batch
