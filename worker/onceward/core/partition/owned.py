"""Puts together the parts that serve one partition under one epoch."""

import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor as Threads
from dataclasses import dataclass
from functools import partial

from onceward_contracts.blocks import Stored
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import BACKLOG, PARKED, Pending
from onceward_contracts.session import Session
from onceward_contracts.wire import decode_command
from onceward_journal.driver import Wanted
from onceward_journal.store import Filed, Grant

from ...runtime.signals import within
from ...runtime.slots import Slots
from ..delivery import DedupeEntries, Delivery
from ..executor import Executor, damage
from ..executor.parts import Parts
from ..handlers import Handler
from ..invoke import Invoker
from ..lane import Lane
from ..ownership import Life, Ownership
from ..ports import Ports
from ..sessions import Loader, Runner, SessionCache
from ..throttle import Limits
from ..writer import Commit, Committer, Publisher, Writer
from .due import DueWork
from .intake import Intake

log = logging.getLogger("onceward")

# After the drain time, this long to commit and publish what has finished.
FLUSH_SECONDS = 2
UNPARK_COUNT = 256
UNPARK_BYTES = 256_000


@dataclass(frozen=True, slots=True)
class Shared:
    """What all the partitions of one process use. `share` divides a number of bytes among them."""

    handlers: Mapping[str, Handler]
    runs_handlers: bool
    limits: Limits
    threads: Threads
    ahead: Slots
    committer: Committer
    publisher: Publisher | None
    sessions: Loader[Wanted, Session]
    records: Loader[str, Stored]
    share: Callable[[int], int]


class OwnedPartition:
    """It owns all of the partition's memory, and is thrown away whole when its epoch ends."""

    def __init__(self, ports: Ports, shared: Shared, grant: Grant, valid_until: float) -> None:
        self.ports = ports
        self.limits = shared.limits
        buffer_share = partial(shared.share, ports.tuning.buffer_bytes_max)
        cache_share = partial(shared.share, ports.tuning.cache_bytes_max)
        self.entries = entries = DedupeEntries()
        self._requests_taken: set[int] = set()

        self.ownership = ownership = Ownership(ports, grant, valid_until)
        self.writer = writer = Writer(ports, ownership, shared.publisher, shared.committer.add, buffer_share)
        self.invoker = Invoker(shared.threads, ports.clock.monotonic, self._is_over)
        parts = Parts(ports, shared.handlers, shared.limits, writer, entries, self.invoker)
        self.executor = Executor(parts, shared.runs_handlers)
        self.runner = Runner(ports, writer, self.executor, self._read_tail, lambda due_ms: self.due.expect(due_ms))
        self.cache = SessionCache(
            ports, writer, entries, shared.sessions, shared.records, self.runner.schedule, cache_share
        )
        self.due = DueWork(ports, writer, self.cache)
        self.intake = Intake(ports, writer, self.cache, self.runner, shared.ahead, buffer_share)
        ownership.on_move = self._moved
        writer.on_commit = self._committed

    @property
    def is_serving(self) -> bool:
        return self.ownership.life is Life.SERVING

    def _is_over(self) -> bool:
        return not self.ownership.takes_writes or self.ports.tasks.is_ending()

    async def open(self) -> None:
        """Take up what earlier epochs left. Only after this may a session be loaded."""
        await self.writer.take_over()
        self.ownership.move_to(Life.SERVING)
        self.ownership.serve(self.due.run())

    def close(self) -> None:
        """Start nothing more. What is queued and not begun is left to the next holder."""
        self.ownership.move_to(Life.DRAINING)

    def lose(self) -> None:
        self.ownership.move_to(Life.LOST)

    async def until_closed(self) -> None:
        await self.ownership.changed.until(lambda: not self.ownership.is_open)

    async def until_idle(self) -> None:
        await self.ownership.changed.until(lambda: self.ownership.life is Life.LOST or not self.runner.busy)

    async def drain(self, seconds: float) -> None:
        """Let running work finish for so long, and commit and publish what did."""
        self.close()
        if not await within(seconds, self.until_idle()):
            log.warning("Partition %d still had work running when its drain ended.", self.ownership.partition)
        self.ownership.move_to(Life.FLUSHING)
        await within(FLUSH_SECONDS, self.writer.flush())

    def _moved(self, life: Life) -> None:
        for lane in self.cache.lanes.values() if life in (Life.DRAINING, Life.FLUSHING) else ():
            stopped = [lane.task] if lane.is_unstarted else []
            if life is Life.FLUSHING:
                stopped = [lane.task, *lane.background]
            for task in stopped:
                if task is not None and task not in self.invoker.waiting_for_threads:
                    task.cancel()

    def _committed(self, commit: Commit) -> None:
        self.intake.committed(commit)
        self.entries.leave(commit.index_keys)
        self.due.committed(commit)

    def tidy(self) -> None:
        self.cache.tidy()
        self.writer.tidy()

    def take_requests(self, waiting: Sequence[Filed]) -> None:
        """Put operators' requests in their sessions' lanes, each once."""
        ours = {filed.id: filed for filed in waiting if filed.partition == self.ownership.partition and self.is_serving}
        for filed in ours.values():
            if filed.id not in self._requests_taken:
                self.ownership.serve(self._submit(filed))
        self._requests_taken = set(ours)

    async def _submit(self, filed: Filed) -> None:
        lane = await self.cache.lane(filed.request.session_id)
        lane.submit(partial(self.executor.doubts.carry_out, filed.id, filed.request))

    async def _read_tail(self, lane: Lane) -> None:
        """Read back the head of the session's parked tail."""
        writer, session = self.writer, lane.session
        # Only the lane parks, so once all that it staged is durable, the journal holds the whole tail.
        await writer.barrier()
        head = await self.ownership.read(
            self.ports.journal.parked, session.key, lane.unparked_to, UNPARK_COUNT, UNPARK_BYTES
        )
        if not head:
            commit = writer.staging()
            commit.remove(session, BACKLOG, "")
            return commit.save(session)
        deliveries: deque[Delivery] = deque()
        for key, envelope in head:
            lane.unparked_to = key
            try:
                deliveries.append(Delivery(envelope, decode_command(envelope.raw), parked_as=key))
            except OncewardError as error:
                writer.staging().unpark(session, key)
                damage.set_aside(lane, Pending(PARKED, key, envelope.raw or b""), error)
        await self.cache.prepare(deliveries)
        lane.unparked = deliveries
        return None
