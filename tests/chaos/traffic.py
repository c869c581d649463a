"""Commands of every kind, sent without a pause through a client other than our own."""

import asyncio
import random
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from confluent_kafka import KafkaError, KafkaException, Producer

from tests.chaos.scene import QUIET, Scene, command
from tests.rig import PATIENCE_SECONDS, eventually

# Shares of the commands. `transaction` is the costliest by far, since each has a commit of its own.
MIX = {"count": 0.72, "charge": 0.12, "upsert": 0.12, "mail": 0.02, "transfer": 0.02}
REDELIVERED = 0.05
ACTIVE_SESSIONS = 500
COMMANDS_PER_SESSION = 50
TICK_SECONDS = 0.05


class Traffic:
    """`sent` counts distinct commands. `pinned` is the share that is tied to the epoch of the moment."""

    def __init__(self, scene: Scene, seed: int = 1, pinned: float = 0.03) -> None:
        self.sent = 0
        self.per_second = 500.0
        self._scene = scene
        self._chance = random.Random(seed)
        self._pinned = pinned
        self._epochs: dict[int, int] = {}
        self._recent: deque[dict] = deque(maxlen=20_000)
        self._failures: list[str] = []
        settings = {
            "bootstrap.servers": scene.rig.bootstrap,
            "enable.idempotence": True,
            "linger.ms": 20,
            "queue.buffering.max.messages": 0,
            "topic.metadata.refresh.interval.ms": 2000,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: self._failures.append(str(error)),
        }
        self._producer = Producer(settings | QUIET)

    def send(self, count: int) -> None:
        chance, since = self._chance, self._scene.ledger.size
        for kind in chance.choices(list(MIX), list(MIX.values()), k=count):
            while not self._produce(record := self._command(kind, since)):
                pass
            self.sent += 1
            self._recent.append(record)
            if chance.random() < REDELIVERED:
                self._produce(chance.choice(self._recent))

    def _produce(self, record: dict) -> bool:
        """False for a partition so new that a worker has its lease, and this producer has yet to hear of it."""
        try:
            self._producer.produce(self._scene.topic, **record)
        except KafkaException as error:
            if error.args[0].code() != KafkaError._UNKNOWN_PARTITION:
                raise
            return False
        return True

    async def until_sent(self, count: int) -> None:
        await eventually(lambda: self.sent >= count)

    async def flush(self) -> None:
        assert await asyncio.to_thread(self._producer.flush, PATIENCE_SECONDS) == 0, "the broker takes no commands"
        assert not self._failures, set(self._failures)

    @asynccontextmanager
    async def flowing(self) -> AsyncIterator[None]:
        """Send `per_second` for as long as the block lasts."""
        await self._read_epochs()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._flow()), group.create_task(self._follow_epochs())]
            yield
            for task in tasks:
                task.cancel()
        await self.flush()

    async def _flow(self) -> None:
        due, last = 0.0, time.monotonic()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            now = time.monotonic()
            due, last = due % 1 + (now - last) * self.per_second, now
            self.send(int(due))

    async def _follow_epochs(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            await self._read_epochs()

    async def _read_epochs(self) -> None:
        self._epochs = {at: lease.epoch for at, lease in (await self._scene.leases()).items() if lease.epoch}

    def _command(self, kind: str, since: int) -> dict:
        chance = self._chance
        # Sessions come and go, so that there are always cached ones and new ones.
        number = self.sent // COMMANDS_PER_SESSION + chance.randrange(ACTIVE_SESSIONS)
        session, command_id = f"s{number}", f"c{self.sent}"
        payload: dict = {"since": since} if kind == "charge" else {}
        if kind in ("charge", "mail", "upsert"):
            payload["seconds"] = chance.choice((0, 0.01, 0.05))
        roll = chance.random()
        if roll < 0.01:
            payload["timer"] = chance.choice((0.1, 1, 3))
        elif roll < 0.015:
            payload["send_to"] = f"s{number + 1}"
        elif roll < 0.02:
            payload["retry"] = 0.1
        if self._epochs and chance.random() < self._pinned:
            # A pinned command has to arrive at its session's home.
            home = chance.choice(list(self._epochs))
            return command(f"{session}@{home}", command_id, kind, partition=home, pin=self._epochs[home], **payload)
        return command(session, command_id, kind, **payload)
