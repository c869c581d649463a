"""Fails at start, and not in the middle of a fetch, if aiokafka lacks a private name that we use."""

from pkgutil import resolve_name

import aiokafka

from ...errors import SetupError

PRIVATE_NAMES = {
    "admin:AIOKafkaAdminClient": "_client",
    "client:AIOKafkaClient": "_conns _metadata_update _sync_task",
    "consumer:AIOKafkaConsumer": "_client _coordinator _fetcher _subscription",
    "consumer.fetcher:Fetcher": "_closed _create_fetch_waiter _max_partition_fetch_bytes _notify _records "
    "_wait_consume_future error_future",
    "consumer.fetcher:FetchError": "_error",
    "consumer.fetcher:FetchResult": "_partition_records _update_position check_assignment",
    "consumer.fetcher:PartitionRecords": "_aborted_transactions _records _records_iterator next_fetch_offset",
    "consumer.group_coordinator:GroupCoordinator": "_coordination_task fetch_committed_offsets",
    "producer:AIOKafkaProducer": "_message_accumulator _sender client",
    "producer.message_accumulator:BatchBuilder": "_builder _relative_offset",
    "producer.message_accumulator:MessageAccumulator": "_batches",
    "record.default_records:_DefaultRecordBatchPy": "_buffer",
    "record.memory_records:_MemoryRecordsPy": "_next_slice MAGIC_OFFSET",
}


def require_private_names() -> None:
    missing = [f"{path}.{name}" for path, names in PRIVATE_NAMES.items() for name in _missing(path, names)]
    if missing:
        raise SetupError(
            f"aiokafka {aiokafka.__version__} lacks {', '.join(missing)}. Install a version that Onceward asks for."
        )


def _missing(path: str, names: str) -> list[str]:
    try:
        owner = resolve_name(f"aiokafka.{path}")
    except (ImportError, AttributeError):
        return names.split()
    # A class does not have its instances' attributes, but its constructor names them.
    known = {*dir(owner), *owner.__init__.__code__.co_names}
    return [name for name in names.split() if name not in known]
