"""From a partition's records to its sessions' lanes, and back to an offset that is safe to commit."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec

from onceward_contracts.problem import OncewardError
from onceward_contracts.records import Envelope
from onceward_contracts.rules import writing
from onceward_contracts.wire import SOURCE_HEADER, TRACE_HEADERS, Headers, Source, decode_command

from .delivery import Cell, Delivery
from .ports import Broker, Incoming

if TYPE_CHECKING:
    from .tenure import Tenure

# About what a delivery's objects take, beside its bytes and their parsed copy.
DELIVERY_BYTES = 1200
HEADER_BYTES_MAX = 1024
_read_source = msgspec.json.Decoder(Source).decode


class Intake:
    def __init__(self, tenure: "Tenure") -> None:
        self._tenure = tenure
        # Offsets fetched and not yet answered, forwarded or parked, in the order that they came.
        self._pending: dict[int, None] = {}
        self.position: int | None = None
        self.buffered = 0

    def safe_offset(self) -> int | None:
        return next(iter(self._pending), self.position)

    def _has_room(self) -> bool:
        tenure = self._tenure
        return self.buffered + tenure.outbox.size < tenure.buffer_share

    async def run(self, broker: Broker) -> None:
        tenure = self._tenure
        partition = tenure.partition
        try:
            self.position = await tenure.engine.health.persist("finding offsets", broker.open_partition, partition)
            loading = None
            while True:
                await tenure.changed.until(self._has_room)
                records, position = await broker.fetch(partition)
                deliveries = self._decode(records)
                self.position = position
                # The next records are decoded while the journal is asked about these.
                if loading is not None:
                    await loading
                loading = tenure.serve(self.submit(deliveries))
        finally:
            broker.close_partition(partition)

    async def submit(self, deliveries: Sequence[Delivery]) -> None:
        residents = self._tenure.residents
        await residents.load(deliveries)
        lanes = residents.lanes
        for delivery in deliveries:
            lane = lanes[delivery.command.session_id]
            lane.queue.append(delivery)
            if lane.task is None:
                lane.start()

    def _decode(self, records: Sequence[Incoming]) -> list[Delivery]:
        partition, pending = self._tenure.partition, self._pending
        deliveries = []
        buffered = 0
        for record in records:
            raw, offset = record.value, record.offset
            envelope = Envelope(raw, record.key, {"partition": partition, "offset": offset})
            if record.headers:
                read_headers(record.headers, envelope)
            pending[offset] = None
            cost = DELIVERY_BYTES + 2 * len(raw or b"") + len(envelope.key or b"")
            buffered += cost
            try:
                deliveries.append(Delivery(envelope, decode_command(raw), "", Cell(), offset, cost))
            except OncewardError as error:
                batch = self._tenure.staging()
                writing.reject(batch, envelope, error.to_wire())
                batch.offsets.append(offset)
                batch.freed += cost
        self.buffered += buffered
        return deliveries

    def done(self, offsets: Iterable[int], cost: int) -> None:
        pending = self._pending
        for offset in offsets:
            pending.pop(offset, None)
        self.buffered -= cost


def read_headers(headers: Iterable[tuple[str, bytes | None]], envelope: Envelope) -> None:
    """Take the trace context, and the first delivery's place if this one was forwarded."""
    trace: dict[str, bytes] = {}
    for name, value in headers:
        if not value or len(value) > HEADER_BYTES_MAX:
            continue
        if name in TRACE_HEADERS:
            trace[name] = value
        elif name == SOURCE_HEADER:
            try:
                source = _read_source(value)
            except (ValueError, RecursionError):
                continue
            if 0 <= source["partition"] < 2**31 and 0 <= source["offset"] < 2**63:
                envelope.source = source
    carried: Headers = tuple(trace.items())
    envelope.trace = carried
