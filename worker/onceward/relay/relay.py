"""One worker's share of the source topic: read, decode, forward, and only then commit the offset."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from ..api.source import SourceRecord
from ..app import App
from ..core.engine import Engine
from ..errors import BrokerError, SetupError
from ..kafka import topics
from ..kafka.broker import FETCH_WAIT_MS, KafkaBroker
from ..kafka.follow.reader import Reader
from ..kafka.group.membership import Membership
from ..kafka.produce import Producer
from ..runtime.signals import within
from ..settings import Settings, flag
from .adoption import adopt
from .decoding import Decoded, Decoder
from .progress import Cursor, Progress, Step

log = logging.getLogger("onceward")

POLL_SECONDS = 0.25
RECORDS_PER_POLL = 1000
PROBE_SECONDS = 2
PARTING_SECONDS = 1
_DECODING = "decoding the source"


@asynccontextmanager
async def relaying(
    app: App, settings: Settings, engine: Engine, broker: KafkaBroker, stop: asyncio.Event
) -> AsyncIterator[None]:
    """Relay the app's source, if it has one, until `stop` is set. A fault in the relay stops the engine."""
    if app.source is None:
        if settings.start_from is not None:
            raise SetupError(f"{flag('start_from')} is for an App(source=...), and {app.name!r} has no source.")
        yield
        return
    if app.decoder is None:
        raise SetupError(f"The app {app.name!r} has a source, and no @app.decode to read it with.")
    if app.source in broker.topics.values():
        raise SetupError(f"The source {app.source} is one of the app's own topics.")
    connection, group = broker.connection, settings.source_group(app.name)
    await topics.require(connection, [app.source], "A source topic is never created; check its name.")
    reader = Reader(connection, app.source, FETCH_WAIT_MS)
    # Its own, so that a backlog being relayed does not stand in front of answers.
    producer = Producer(connection, broker.topics)
    membership = Membership(
        connection,
        app.source,
        group,
        engine.ports.tuning.session_seconds,
        engine.ports.health,
        "keeping in the relay's group",
    )
    relay = Relay(engine, Decoder(app.decoder, app.program), reader, producer, membership)
    async with relay.running(partial(adopt, engine.ports.journal, connection, reader, settings.start_from), stop):
        yield


class Relay:
    def __init__(
        self, engine: Engine, decoder: Decoder, reader: Reader, producer: Producer, membership: Membership
    ) -> None:
        self._topic = reader.topic
        self._engine = engine
        self._health = engine.ports.health
        self._decoder = decoder
        self._reader = reader
        self._producer = producer
        self._membership = membership
        self._progress = Progress()
        self._start_offsets: dict[int, int] = {}
        self._assigned: frozenset[int] = frozenset()
        self._probe_at = 0.0
        self._stopping = False
        self._tasks: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def running(
        self, find_start_offsets: Callable[[], Awaitable[dict[int, int]]], stop: asyncio.Event
    ) -> AsyncIterator[None]:
        try:
            self._start_offsets = await find_start_offsets()
            parting = asyncio.create_task(self._run_until(stop))
            try:
                yield
                await parting
            finally:
                parting.cancel()
        finally:
            await asyncio.gather(self._end_tasks(), self._reader.close(), self._producer.close())

    def assign(self, partitions: Collection[int]) -> None:
        self._assigned = frozenset(partitions)

    def offsets(self) -> Mapping[int, int]:
        return {partition: cursor.done for partition, cursor in self._progress.cursors.items()}

    async def _run_until(self, stop: asyncio.Event) -> None:
        self._tasks.append(forwarding := self._engine.tasks.spawn(self._forward()))
        await stop.wait()
        self._stopping = True
        await asyncio.wait([forwarding], timeout=PARTING_SECONDS)
        with suppress(BrokerError):
            await within(PARTING_SECONDS, self._membership.commit(self.offsets()))
        await self._end_tasks()

    async def _end_tasks(self) -> None:
        for task in self._tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _forward(self) -> None:
        engine = self._engine
        # A started partition shows that this is the group's journal, and so that these are its start offsets.
        while not any(owned.is_serving for owned in engine.partitions.values()):
            if self._stopping:
                return
            await asyncio.sleep(POLL_SECONDS / 5)
        self._tasks += [asyncio.create_task(self._guarded(work)) for work in (self._keep_member, self._keep_committing)]
        while not self._stopping:
            batches = await self._health.persist("reading the source", self._read)
            decoded = {partition: await self._decode(records) for partition, records in batches.items()}
            await self._carry_out(self._progress.plan(decoded, self._reader.positions, engine.ports.clock.monotonic()))
            await self._probe_held()

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        # Not the engine's tasks, which end with the drain: the last offsets may have yet to be committed.
        try:
            await work()
        except Exception as error:
            self._engine.tasks.fail(error)

    async def _keep_member(self) -> None:
        await self._membership.run(self)

    async def _keep_committing(self) -> None:
        while not self._stopping:
            await self._health.persist("committing source offsets", lambda: self._membership.commit(self.offsets()))
            await asyncio.sleep(1)

    async def _read(self) -> dict[int, list[SourceRecord]]:
        reader, cursors = self._reader, self._progress.cursors
        for partition in cursors.keys() - self._assigned:
            del cursors[partition]
            reader.drop(partition)
        if added := self._assigned - cursors.keys():
            await self._open(added)
        # A position that is out of range sends the reader to the earliest record.
        if fallen := [each for each, position in reader.positions.items() if position < cursors[each].done]:
            await self._open(fallen, from_group=False)
        now = self._engine.ports.clock.monotonic()
        ready = [partition for partition, cursor in cursors.items() if cursor.resume_at <= now]
        await reader.prepare(ready)
        ready = [partition for partition in ready if reader.positions[partition] >= cursors[partition].done]
        taken = await reader.take(ready, POLL_SECONDS, RECORDS_PER_POLL)
        return {
            partition: [
                SourceRecord(each.value, each.key, each.headers, self._topic, partition, each.offset, each.timestamp)
                for each in records
            ]
            for partition, records in taken.items()
        }

    async def _open(self, partitions: Collection[int], from_group: bool = True) -> None:
        """Begin at the group's offset, but never below the start offset."""
        firsts = await self._reader.first_offsets(partitions)
        ends = await self._reader.end_offsets(partitions)
        for partition in partitions:
            lowest = self._start_offsets.get(partition, 0)
            if lowest > ends[partition]:
                raise SetupError(
                    f"Partition {partition} of {self._topic} ends at offset {ends[partition]}, below its start offset "
                    f"of {lowest}, so it is not the topic that was adopted. Delete the topic's rows from the journal's "
                    "`start_offsets` table and the relay group's offsets, and give --start-from again."
                )
            committed = await self._membership.committed(partition) if from_group else None
            start = max(lowest, firsts[partition] if committed is None else committed)
            self._progress.cursors[partition] = Cursor(start)
            self._reader.seek({partition: start})

    async def _decode(self, records: Sequence[SourceRecord]) -> list[Decoded]:
        # A decoder that never returns shows as a stall.
        self._health.beat(_DECODING)
        try:
            return await self._decoder.decode(records)
        finally:
            self._health.rest(_DECODING)

    async def _carry_out(self, step: Step) -> None:
        if messages := [message for each in step.passed for message in each.messages]:
            await self._health.persist("relaying the source", self._producer.publish, messages)
        for each in step.passed:
            if each.failure is not None:
                log.error("%s is rejected.", _place(each.record), exc_info=each.failure)
        # A crash before this line relays the records again, and the journal answers them as duplicates.
        for partition, offset in step.done.items():
            self._progress.cursors[partition].done = offset
        if step.seeks:
            self._reader.seek(step.seeks)

    async def _probe_held(self) -> None:
        """What failed may be something that the decoder needs, so a held run's first record is tried again."""
        held = [cursor.held for cursor in self._progress.cursors.values() if cursor.held is not None]
        if not held:
            self._health.report(_DECODING, None)
            return
        if _DECODING not in self._health.outages:
            log.error("%s begins a run of failures.", _place(held[0].record), exc_info=held[0].failure)
        finding = f"Records from {_place(held[0].record)} on are held until the decoder works again."
        self._health.report(_DECODING, SetupError(finding))
        if (now := self._engine.ports.clock.monotonic()) >= self._probe_at:
            self._probe_at = now + PROBE_SECONDS
            step = Step()
            for again in await self._decode([each.record for each in held]):
                if again.failure is None and again.retry_after is None:
                    self._progress.release(again.record.partition, 0, step)
            await self._carry_out(step)


def _place(record: SourceRecord) -> str:
    return f"{record.topic}, partition {record.partition}, offset {record.offset}"
