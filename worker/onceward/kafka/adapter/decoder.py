"""Turns one partition's fetched bytes into records. aiokafka's own loop spends three Python calls on each."""

from collections.abc import Iterator
from itertools import chain, dropwhile, islice
from typing import Any

from aiokafka.errors import CorruptRecordException
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord


class Decoder:
    """Gives what `read_committed` allows. It stands in a consumer's buffer in place of a `PartitionRecords`."""

    def __init__(self, batches: Any, aborted: list[tuple[int, int]] | None, offset: int) -> None:
        self.batches = batches
        # Past what was given, and past what never is: aborted records, markers and gaps. aiokafka reads this name.
        self.next_fetch_offset = offset
        self.is_finished = False
        # What stands at that offset, if it could not be read.
        self.error: Exception | None = None
        # The producer and first offset of each aborted transaction that has yet to begin, the earliest last.
        self._aborted = sorted(aborted or (), key=lambda transaction: -transaction[1])
        self._aborting: set[int] = set()
        # What is left of the current batch.
        self._rest: Iterator[Any] | None = None
        self._batch_end = offset
        self._may_be_compressed = False

    def take(self, count: int, room: int) -> tuple[list[Any], int]:
        """Up to `count` records, ending with the one that fills `room` bytes. Also the room that is left."""
        records: list[Any] = []
        # Uncompressed records are no larger than what was fetched. If all of that fits, they need no measuring.
        if all_fits := self.batches.size_in_bytes() < room:
            room -= self.batches.size_in_bytes()
        try:
            while len(records) < count and room > 0:
                if self._rest is None:
                    if not self.batches.has_next():
                        self.is_finished = True
                        break
                    self._rest = self._open(self.batches.next_batch())
                if all_fits and not self._may_be_compressed:
                    records.extend(islice(self._rest, count - len(records)))
                else:
                    for record in islice(self._rest, count - len(records)):
                        records.append(record)
                        room -= len(record.key or b"") + len(record.value or b"")
                        if room <= 0:
                            break
                if len(records) < count and room > 0:
                    # Compaction may have removed the batch's last records.
                    self._rest, self.next_fetch_offset = None, self._batch_end
        except Exception as error:
            self.is_finished, self.error = True, error
        if records:
            self.next_fetch_offset = max(self.next_fetch_offset, records[-1].offset + 1)
        return records, room

    def _open(self, batch: Any) -> Iterator[Any]:
        """The batch's records that are to be delivered."""
        if not batch.validate_crc():
            raise CorruptRecordException("Invalid CRC")
        start = self.next_fetch_offset
        self._batch_end = max(start, batch.next_offset)
        # The formats before Kafka 0.11 have no transactions, and tell neither their codec nor where they begin.
        is_old = batch.producer_id is None
        self._may_be_compressed = is_old or batch.compression_type != 0
        if (batch.is_transactional or batch.is_control_batch) and not self._is_delivered(batch):
            return iter(())
        if is_old or batch.base_offset < start:
            return dropwhile(lambda record: record.offset < start, batch)
        # A batch may be asked for its iterator only once, and each `islice` would ask.
        return chain(batch)

    def _is_delivered(self, batch: Any) -> bool:
        while self._aborted and self._aborted[-1][1] <= batch.base_offset:
            self._aborting.add(self._aborted.pop()[0])
        if not batch.is_control_batch:
            return batch.producer_id not in self._aborting
        if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
            self._aborting.discard(batch.producer_id)
        return False
