"""Each fault but the added partition waits for proof that it has bitten, and then heals. No proof fails the run."""

import asyncio
import random
import signal
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

import asyncpg
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewPartitions

from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from tests.chaos.fleet import BEHIND_BROKER_PROXY, BEHIND_JOURNAL_PROXY, SLOTS, Fleet
from tests.chaos.scene import QUIET, command, connected
from tests.rig import eventually
from tests.servers import Proxy, ServerUnavailable

_DATABASE_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, OSError)


class Kill(NamedTuple):
    at: float
    epochs: dict[int, int]


async def kill(fleet: Fleet, slot: int, chance: random.Random) -> Kill:
    await fleet.until_steady()
    scene, worker = fleet.scene, await fleet.at_work(slot)
    epochs = await eventually(lambda: scene.held_by(worker))
    killed = Kill(time.time(), epochs)
    await fleet.end(worker, signal.SIGKILL)
    # So that there is something to close, however thin the traffic.
    pinned = [command(f"probe@{at}", f"{killed.at}", partition=at, pin=epoch) for at, epoch in epochs.items()]
    await scene.send(pinned, **{"enable.idempotence": False}, **QUIET)
    await fleet.until_taken_from(worker)

    async def closures():
        stems = await scene.journal.stems(f"probe@{at}" for at in epochs)
        keys = [index_key(stem, CommandKeys(scene.rig.name, name).of(f"{killed.at}")) for name, stem in stems.items()]
        return await scene.journal.find(keys)

    await eventually(closures)
    # The next fault must not catch the closure on its way to the broker.
    await asyncio.sleep(0.1)
    return killed


async def freeze(fleet: Fleet, slot: int, chance: random.Random) -> None:
    worker = await fleet.at_work(slot)
    worker.send_signal(signal.SIGSTOP)
    await fleet.until_taken_from(worker)
    worker.send_signal(signal.SIGCONT)


async def freeze_in_commit(fleet: Fleet, slot: int, chance: random.Random) -> None:
    """Stop a worker between the statement that locks its fence and its COMMIT."""
    scene = fleet.scene
    schema = scene.journal.driver.schema
    waiting = """SELECT FROM pg_stat_activity a JOIN pg_locks l USING (pid)
        WHERE application_name = $1 AND xact_start < query_start AND NOT granted AND relation = $2::text::regclass"""

    async def has_transaction_waiting_for(table: str) -> bool:
        deadline = time.monotonic() + fleet.lease_seconds
        while not (found := await watching.fetch(waiting, f"worker-{slot}", table)) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        return bool(found)

    async def caught():
        worker = await fleet.at_work(slot)
        async with connected(fleet.postgres.url) as first, connected(fleet.postgres.url) as second:
            await first.execute(f"BEGIN; LOCK {scene.ledger.table} IN EXCLUSIVE MODE")
            if not await has_transaction_waiting_for(scene.ledger.table):
                return None
            await second.execute(f"BEGIN; LOCK {schema}.blocks IN EXCLUSIVE MODE")
            await first.execute("ROLLBACK")
            if not await has_transaction_waiting_for(f"{schema}.blocks"):
                return None
            worker.send_signal(signal.SIGSTOP)
            return worker

    async with connected(fleet.postgres.url) as watching:
        worker = await eventually(caught)
    await fleet.until_taken_from(worker)
    worker.send_signal(signal.SIGCONT)


def _sever(proxies: Collection[Proxy], chance: random.Random) -> None:
    how = chance.choice([Proxy.cut, Proxy.blackhole])
    for proxy in proxies:
        how(proxy)


async def cut_from_broker(fleet: Fleet, slot: int, chance: random.Random) -> None:
    worker = await fleet.at_work(slot)
    _sever(fleet.kafka.proxies, chance)
    await fleet.until_taken_from(worker)
    for proxy in fleet.kafka.proxies:
        proxy.heal()


async def cut_from_journal(fleet: Fleet, slot: int, chance: random.Random) -> None:
    worker = await fleet.at_work(slot)
    _sever([fleet.to_journal], chance)

    async def has_lapsed():
        leases = await fleet.scene.leases()
        return all(leases[at].remaining_ms < 0 for at in await fleet.scene.held_by(worker))

    await asyncio.sleep(fleet.lease_seconds)
    await eventually(has_lapsed)
    fleet.to_journal.heal()


async def crash_postgres(fleet: Fleet, slot: None, chance: random.Random) -> None:
    await asyncio.to_thread(fleet.postgres.crash)
    await asyncio.sleep(chance.choice([0, 1.1]) * fleet.lease_seconds)
    await asyncio.to_thread(fleet.postgres.start)


async def fill_disk(fleet: Fleet, slot: None, chance: random.Random) -> None:
    async def can_write() -> bool:
        try:
            async with connected(fleet.postgres.url) as db:
                await db.execute("CREATE TEMPORARY TABLE probe AS SELECT generate_series(1, 50000)")
        except _DATABASE_ERRORS:
            return False
        return True

    async def cannot_write() -> bool:
        return not await can_write()

    async def is_back() -> bool:
        # With no room for its log the server stops, at once or during its recovery.
        try:
            await asyncio.to_thread(fleet.postgres.start)
        except ServerUnavailable:
            return False
        return await can_write()

    await eventually(can_write)
    with fleet.disk.full(fleet.postgres.data_dir):
        await eventually(cannot_write)
        await asyncio.sleep(fleet.lease_seconds)
    await eventually(is_back)


async def lose_leader(fleet: Fleet, slot: None, chance: random.Random) -> None:
    kafka, scene = fleet.kafka, fleet.scene

    def leader() -> int:
        try:
            return kafka.leader_of(scene.topic, partition)
        except KafkaException:
            return -1

    def is_replicated() -> bool:
        try:
            topics = scene.admin.list_topics(timeout=5).topics.values()
        except KafkaException:
            return False
        return all(len(each.isrs) == len(kafka.nodes) for topic in topics for each in topic.partitions.values())

    partition = chance.randrange(scene.rig.options["partitions"])
    # Losing a second copy before the last one has caught up would be an outage of Kafka's, not a leader's loss.
    await eventually(lambda: asyncio.to_thread(is_replicated))
    node = await eventually(lambda: asyncio.to_thread(lambda: max(leader(), 0)))
    kafka.kill(node)
    await eventually(lambda: asyncio.to_thread(lambda: leader() not in (-1, node)))
    await asyncio.to_thread(kafka.start)


async def add_partition(fleet: Fleet, slot: None, chance: random.Random) -> None:
    scene = fleet.scene
    count = scene.rig.options["partitions"] = scene.rig.options["partitions"] + 1
    (added,) = scene.admin.create_partitions([NewPartitions(scene.topic, count)]).values()
    await asyncio.to_thread(added.result)


async def restart_all(fleet: Fleet, slot: None, chance: random.Random) -> None:
    for each in SLOTS:
        await fleet.end(await fleet.at_work(each), signal.SIGTERM)
        await fleet.at_work(each)


class Fault(NamedTuple):
    fire: Callable[..., Awaitable[Kill | None]]
    weight: int
    # The workers that it can be aimed at.
    slots: tuple[int | None, ...]
    # Two faults overlap only if they need nothing in common, and are aimed at different workers.
    needs: frozenset[object] = frozenset()


_NOBODY = (None,)
# A kill comes alone, so that the time to its first closure is the product's and not another fault's.
FAULTS = {
    "kill": Fault(kill, 20, SLOTS, frozenset({*SLOTS, "postgres", "kafka"})),
    "freeze": Fault(freeze, 17, SLOTS),
    "freeze_in_commit": Fault(freeze_in_commit, 10, SLOTS, frozenset({"postgres"})),
    "cut_from_broker": Fault(cut_from_broker, 10, (BEHIND_BROKER_PROXY,)),
    "cut_from_journal": Fault(cut_from_journal, 15, (BEHIND_JOURNAL_PROXY,)),
    "crash_postgres": Fault(crash_postgres, 12, _NOBODY, frozenset({"postgres"})),
    "fill_disk": Fault(fill_disk, 6, _NOBODY, frozenset({"postgres"})),
    "lose_leader": Fault(lose_leader, 3, _NOBODY, frozenset({"kafka"})),
    "add_partition": Fault(add_partition, 3, _NOBODY, frozenset({"kafka"})),
    "restart_all": Fault(restart_all, 4, _NOBODY, frozenset(SLOTS)),
}
