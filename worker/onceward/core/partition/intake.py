"""From a partition's records to its sessions' lanes, and back to an offset that is safe to commit."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, repeat
from operator import attrgetter
from typing import Any

from onceward_contracts.problem import OncewardError
from onceward_contracts.records import Envelope, Origin
from onceward_contracts.runs import decode_run, read_headers
from onceward_contracts.wire import Command

from ...runtime.slots import Slots
from ..delivery import Delivery
from ..ports import Broker, Incoming, Ports
from ..sessions import Runner, SessionCache
from ..writer import Commit, Writer

# About what a delivery's objects take, beside its bytes and their parsed copy.
DELIVERY_BYTES = 1200
RECORDS_PER_RUN = 2000
# In a whole process, between decoding and the lanes. More would fall out of the CPU's cache before they ran.
RECORDS_AHEAD = 2 * RECORDS_PER_RUN

_COLUMNS = [attrgetter(name) for name in ("value", "key", "offset")]
_headers_of = attrgetter("headers")


class Intake:
    """It takes records a run at a time, for as long as the buffer has room. It blocks on the broker and the journal."""

    def __init__(
        self, ports: Ports, writer: Writer, cache: SessionCache, runner: Runner, ahead: Slots, share: Callable[[], int]
    ) -> None:
        self._ahead = ahead
        self._health = ports.health
        self._writer = writer
        self._tasks = ports.tasks
        self._cache = cache
        self._runner = runner
        self._share = share
        # Offsets fetched and not yet answered, forwarded or parked, in the order that they came.
        self._unanswered: dict[int, None] = {}
        self.position: int | None = None
        self.buffered = 0

    def safe_offset(self) -> int | None:
        return next(iter(self._unanswered), self.position)

    def has_room(self) -> bool:
        return self.buffered + self._writer.outbox.size < self._share()

    async def run(self, broker: Broker) -> None:
        ownership = self._writer.ownership
        partition = ownership.partition
        try:
            self.position = await self._health.persist("finding offsets", broker.open_partition, partition)
            while True:
                await ownership.changed.until(self.has_room)
                await self._take_in(*await broker.fetch(partition))
        finally:
            broker.close_partition(partition)

    async def _take_in(self, records: Sequence[Incoming], position: int) -> None:
        """The next run is decoded while the journal is asked about this one."""
        for start in range(0, len(records), RECORDS_PER_RUN):
            run = records[start : start + RECORDS_PER_RUN]
            await self._ahead.take(len(run))
            self._tasks.spawn(self._hand_on(self._decode(run), partial(self._ahead.give, len(run))))
        self.position = position

    def _decode(self, records: Sequence[Incoming]) -> list[Delivery]:
        partition = self._writer.ownership.partition
        raws, keys, offsets = (list(map(column, records)) for column in _COLUMNS)
        envelopes = list(map(Envelope, raws, keys, map(Origin, repeat(partition), offsets)))
        for envelope, record in compress(zip(envelopes, records, strict=True), map(_headers_of, records)):
            read_headers(record.headers, envelope)
        costs = [DELIVERY_BYTES + 2 * len(raw or b"") + len(key or b"") for raw, key in zip(raws, keys, strict=True)]
        self._unanswered.update(dict.fromkeys(offsets))
        self.buffered += sum(costs)
        self.position = offsets[-1] + 1

        commands: list[Any] = decode_run(raws)
        deliveries = list(map(Delivery, envelopes, commands, offsets, costs))
        if all(issubclass(each, Command) for each in set(map(type, commands))):
            return deliveries
        commit = self._writer.staging()
        for delivery, error in zip(deliveries, commands, strict=True):
            if isinstance(error, OncewardError):
                commit.reject(None, delivery.envelope, error.to_wire())
                commit.offsets.append(delivery.offset)
                commit.freed += delivery.cost
        return [delivery for delivery in deliveries if isinstance(delivery.command, Command)]

    async def _hand_on(self, deliveries: list[Delivery], make_room: Callable[[], None]) -> None:
        """A handler may come to wait in this task, so a drain does not cancel it."""
        try:
            lanes = await self._cache.prepare(deliveries)
            rest = self._runner.take_run(deliveries, lanes)
        finally:
            make_room()
        # So that a slow handler does not keep the whole run in memory.
        del deliveries, lanes
        if rest is not None:
            await rest

    def committed(self, commit: Commit) -> None:
        unanswered = self._unanswered
        for offset in commit.offsets:
            unanswered.pop(offset, None)
        self.buffered -= commit.freed
