"""The shop on a rig, with what an operator could see of it and the verdict on a whole run."""

import asyncio
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing

import asyncpg
import orjson
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from onceward_contracts.records import Attempt, Request, unpack
from onceward_contracts.wire import SOURCE_HEADER
from onceward_journal import JournalUnavailableError, open_journal
from onceward_journal.store import Journal, Lease
from tests.chaos import shop
from tests.chaos.ledger import Ledger
from tests.checker import Letter, Published, Report, Sent, check
from tests.rig import PATIENCE_SECONDS, Rig, WorkerProcess, eventually

SHOP = "tests.chaos.served:app"
# Keeps librdkafka's complaints about dead brokers off the terminal.
QUIET = {"log_level": 0}
_FOR_AN_OPERATOR = "kind = 'doubt' AND due_ms = 0"


def command(session_id: str, command_id: str, kind: str = "count", *, partition=-1, pin=None, **payload) -> dict:
    """A record for `Rig.produce`."""
    wire = {"session_id": session_id, "command_id": command_id, "command_kind": kind, "payload": payload or None}
    value = orjson.dumps(wire if pin is None else wire | {"lease_epoch": pin})
    return {"key": session_id, "value": value, "partition": partition}


def pid_of(lease: Lease) -> int | None:
    return int(lease.holder.split(":")[-2]) if lease.holder else None


def _time_of(record) -> float:
    return record.timestamp()[1] / 1000


class Scene:
    def __init__(self, rig: Rig, journal: Journal) -> None:
        self.rig = rig
        self.journal = journal
        self.ledger = Ledger(rig.name, rig.folder)
        self.admin = AdminClient({"bootstrap.servers": rig.bootstrap, **QUIET})
        self.topic = f"{rig.name}.commands"

    def start_worker(self, **changes) -> WorkerProcess:
        return self.rig.spawn("run", SHOP, **changes)

    def worker_here(self, **changes):
        return self.rig.worker(shop.build(self.rig.name, self.rig.folder), **changes)

    def open_gate(self, name: str) -> None:
        (self.rig.folder / name).touch()

    async def send(self, records, **config) -> None:
        await asyncio.to_thread(self.rig.produce, records, **config)

    async def leases(self) -> dict[int, Lease]:
        """Waits out an outage of the journal."""
        deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
        while True:
            try:
                return await self.journal.leases()
            except JournalUnavailableError:
                if asyncio.get_running_loop().time() > deadline:
                    raise
                await asyncio.sleep(0.1)

    async def held_by(self, worker: WorkerProcess) -> dict[int, int]:
        """The epoch of each lease that names this process, expired or not."""
        return {at: lease.epoch for at, lease in (await self.leases()).items() if pid_of(lease) == worker.pid}

    async def until_shared_by(self, *workers: WorkerProcess) -> dict[int, Lease]:
        """Wait until these workers, and no other, hold all the partitions in even shares."""
        partitions = self.rig.options["partitions"]

        async def leases_if_shared():
            leases = await self.leases()
            holders = [pid_of(lease) for lease in leases.values() if lease.remaining_ms > 0]
            shares = [holders.count(worker.pid) for worker in workers]
            return leases if sum(shares) == partitions and max(shares) - min(shares) <= 1 else None

        return await eventually(leases_if_shared)

    async def answers_to(self, command_id: str, of_type: str = "settled") -> list[dict]:
        """Waits for the first."""

        async def found():
            answers = await self.rig.read()
            return [each for each in answers if each["command_id"] == command_id and each["type"] == of_type]

        return await eventually(found)

    async def ends(self) -> dict[int, int]:
        def ask():
            partitions = self.admin.list_topics(self.topic, timeout=10).topics[self.topic].partitions
            asked = self.admin.list_offsets({TopicPartition(self.topic, at): OffsetSpec.latest() for at in partitions})
            return {place.partition: found.result().offset for place, found in asked.items()}

        return await asyncio.to_thread(ask)

    async def committed(self, partitions) -> dict[int, int]:
        """The group's offsets, as Kafka's own tools would show them."""

        def ask():
            with closing(Consumer({"bootstrap.servers": self.rig.bootstrap, "group.id": self.rig.name, **QUIET})) as it:
                found = it.committed([TopicPartition(self.topic, at) for at in partitions], timeout=30)
                return {place.partition: max(place.offset, 0) for place in found}

        return await asyncio.to_thread(ask)

    async def until_committed(self, offsets: dict[int, int]) -> None:
        async def is_so():
            return await self.committed(offsets) == offsets

        await eventually(is_so)

    async def until_settled(self, seconds: float = PATIENCE_SECONDS) -> None:
        """Wait until the lag is zero, and the journal owes nothing but what waits for an operator."""
        owed = f"""SELECT 1 FROM journal.pending WHERE NOT ({_FOR_AN_OPERATOR})
                AND session_id NOT IN (SELECT session_id FROM journal.pending WHERE {_FOR_AN_OPERATOR} AND holds)
            UNION ALL SELECT 1 FROM journal.commits WHERE count > 0
            UNION ALL SELECT 1 FROM journal.requests LIMIT 1"""

        async def is_settled():
            await asyncio.sleep(0.1)
            try:
                ends = await self.ends()
                if await self.journal.driver.query(owed) or await self.committed(ends) != ends:
                    return False
                # What was owed, and is no more, may have become a new command meanwhile.
                return not await self.journal.driver.query(owed) and await self.ends() == ends
            except (KafkaException, JournalUnavailableError):
                return False

        await eventually(is_settled, seconds)

    async def resolve_doubts(self, seconds: float = PATIENCE_SECONDS) -> int:
        """Do as an operator would: look each one up in the ledger, and say what happened. Returns how many."""
        resolved = 0
        while True:
            await self.until_settled(seconds)
            rows = await self.journal.driver.query(
                f"SELECT session_id, partition, body FROM journal.pending WHERE {_FOR_AN_OPERATOR}"
            )
            if not rows:
                return resolved
            doubts = [(key.decode(), partition, unpack(body, Attempt)) for key, partition, body in rows]
            wanted = {(session_id, attempt.command_id) for session_id, _, attempt in doubts}
            happened = {entry[:2] for entry in self.ledger.entries() if entry[:2] in wanted}
            for session_id, partition, attempt in doubts:
                identity = (session_id, attempt.command_id)
                # A pin forbids the rerun that would have settled an idempotent one.
                assert attempt.kind == "mail" or (attempt.kind == "upsert" and attempt.pinned), attempt
                action = "applied" if identity in happened else "not_applied"
                await self.journal.file_request(partition, Request(action, *identity, who="test", why="by the ledger"))
            resolved += len(doubts)

    async def audit(self, *, faults: int = 1, applied_min: int = 1, **options) -> Report:
        async with connected(self.rig.journal) as db:
            rows = await self.ledger.rows(db)
        answers = (Published(record.value(), _time_of(record)) for record in self.rig.stream("settlements"))
        events = (record.value() for record in self.rig.stream("events"))
        letters = (Letter(each.key(), each.value(), each.headers() or ()) for each in self.rig.stream("dead-letters"))
        ledger = self.ledger.entries(rows)
        options |= {"faults": faults, "applied_min": applied_min, "ledgered_kinds": shop.LEDGERED_KINDS}
        return await asyncio.to_thread(check, self._sent(), answers, events, ledger, letters, **options)

    async def assert_sound(self, **options) -> Report:
        """Once all is settled, the checker must find no breach."""
        await self.until_settled()
        report = await self.audit(**options)
        assert not report.breaches, str(report)
        return report

    async def assert_verified(self) -> None:
        verified = await self.rig.cli("verify", self.rig.name)
        assert verified.returncode == 0, verified.stdout + verified.stderr

    async def until_run(self, *command_ids: str) -> None:
        """Wait until the ledger has each."""
        await eventually(lambda: {entry.command_id for entry in self.ledger.entries()} >= set(command_ids))

    async def until_open(self, *session_ids: str) -> None:
        """Wait until each session has a prefix in the journal, and no outcome for it."""

        async def are_open():
            rows = await self.journal.driver.query("SELECT session_id FROM journal.pending WHERE kind = 'attempt'")
            return {row[0].decode() for row in rows} >= set(session_ids)

        await eventually(are_open)

    async def kill(self, worker: WorkerProcess) -> None:
        assert await worker.stop(signal.SIGKILL) == -signal.SIGKILL

    def _sent(self) -> Iterator[Sent]:
        for record in self.rig.stream("commands"):
            source = dict(record.headers() or ()).get(SOURCE_HEADER)
            yield Sent(record.partition(), record.offset(), record.value(), source, record.key(), _time_of(record))


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[asyncpg.Connection]:
    db = await asyncpg.connect(url)
    try:
        yield db
    finally:
        db.terminate()


@asynccontextmanager
async def staged(rig: Rig, **settings) -> AsyncIterator[Scene]:
    """Create the topics, the journal and the ledger. `settings` apply to every worker."""
    rig.options |= settings
    await rig.create_topics()
    journal = await open_journal(rig.journal, rig.name)
    try:
        scene = Scene(rig, journal)
        async with connected(rig.journal) as db:
            await scene.ledger.create_table(db)
        yield scene
    finally:
        await journal.close()
