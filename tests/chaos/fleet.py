"""Three worker processes, restarted as a supervisor would, and the servers that they use."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tests.chaos.disk import Disk
from tests.chaos.scene import Scene, pid_of
from tests.rig import WorkerProcess, eventually
from tests.servers import LocalKafka, LocalPostgres, Proxy

SLOTS = (0, 1, 2)
# These two reach one server each through a proxy, and so can be cut off from it alone.
BEHIND_BROKER_PROXY = 0
BEHIND_JOURNAL_PROXY = 1
_STARTED = "is joining its group"


class Fleet:
    def __init__(self, scene: Scene, kafka: LocalKafka, postgres: LocalPostgres, disk: Disk, to_journal: Proxy) -> None:
        self.scene = scene
        self.kafka = kafka
        self.postgres = postgres
        self.disk = disk
        self.to_journal = to_journal
        self.workers = {slot: self._start(slot) for slot in SLOTS}
        # The logs of workers that had started, and then ended other than as they were told to.
        self.failures: list[str] = []
        self._signalled: dict[WorkerProcess, signal.Signals] = {}

    @property
    def lease_seconds(self) -> float:
        return self.scene.rig.options["lease_seconds"]

    def _start(self, slot: int) -> WorkerProcess:
        journal = self.to_journal.address if slot == BEHIND_JOURNAL_PROXY else self.postgres.url
        bootstrap = self.kafka.proxied_bootstrap if slot == BEHIND_BROKER_PROXY else self.kafka.bootstrap
        return self.scene.start_worker(journal=f"{journal}?application_name=worker-{slot}", bootstrap=bootstrap)

    @asynccontextmanager
    async def supervised(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            supervisor = group.create_task(self._supervise())
            yield
            supervisor.cancel()

    async def _supervise(self) -> None:
        while True:
            await asyncio.sleep(0.05)
            for slot, worker in self.workers.items():
                if worker.poll() is not None:
                    self._judge(worker)
                    self.workers[slot] = self._start(slot)

    def _judge(self, worker: WorkerProcess) -> None:
        # One that starts during an outage is meant to say so, and exit.
        expected = {signal.SIGKILL: -signal.SIGKILL, signal.SIGTERM: 0}.get(self._signalled.pop(worker, None))
        if worker.returncode != expected and _STARTED in worker.log:
            self.failures.append(f"A worker exited with {worker.returncode}. Its log ends:\n{worker.log[-3000:]}")

    async def end(self, worker: WorkerProcess, how: signal.Signals) -> None:
        self._signalled[worker] = how
        await worker.stop(how)

    async def at_work(self, slot: int) -> WorkerProcess:
        """The slot's worker, once it holds a lease."""

        async def holder():
            worker = self.workers[slot]
            return worker if worker.poll() is None and await self.scene.held_by(worker) else None

        return await eventually(holder)

    async def until_taken_from(self, worker: WorkerProcess) -> None:
        async def holds_none():
            return not await self.scene.held_by(worker)

        await eventually(holds_none)

    async def until_steady(self) -> None:
        """Wait until every worker holds a lease, and every lease is live and has made a commit since this call."""
        before = await self.scene.leases()

        async def is_steady():
            leases = await self.scene.leases()
            return {pid_of(lease) for lease in leases.values()} == {each.pid for each in self.workers.values()} and all(
                leases[at].remaining_ms > 0 and 0 < leases[at].commits != then.commits for at, then in before.items()
            )

        await eventually(is_steady)
