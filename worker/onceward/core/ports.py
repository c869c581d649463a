"""What the core needs from the world around it."""

import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from onceward_contracts.batch import Batch
from onceward_contracts.records import Attempt, Envelope, Message, Record
from onceward_contracts.wire import Announcement, Command, Headers
from onceward_journal import Journal

from ..runtime.health import Health
from ..runtime.tasks import Tasks


@dataclass(frozen=True, slots=True)
class Clock:
    now: Callable[[], float] = time.time
    monotonic: Callable[[], float] = time.monotonic

    def now_ms(self) -> int:
        return int(self.now() * 1000)


@dataclass(frozen=True, slots=True)
class Tuning:
    concurrency: int = 256
    lease_seconds: float = 10
    session_seconds: float = 10
    drain_seconds: float = 20
    # `None` keeps every command for ever.
    dedupe_seconds: float | None = 7 * 86_400
    # Each is shared equally among the partitions held.
    buffer_bytes_max: int = 32_000_000
    cache_bytes_max: int = 64_000_000


class Incoming(Protocol):
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


class Member(Protocol):
    """The worker, as its consumer group sees it. Neither method waits for anything."""

    def assign(self, partitions: Collection[int]) -> None:
        """These, and no others, are now this worker's to take."""

    def offsets(self) -> Mapping[int, int]:
        """What may be committed just now."""


class Broker(Protocol):
    """Any call may raise `BrokerUnavailableError`, and is then safe to repeat."""

    async def publish(self, messages: list[Message]) -> None:
        """Return once all are acknowledged, in order within each partition. A failure may shorten the list."""

    async def announcements(self) -> Sequence[Announcement]:
        """At first all that the leases topic holds. After that, wait a while for new ones."""

    async def join(self, member: Member, until_wanted: Callable[[], Awaitable[object]]) -> None:
        """`until_wanted` waits until the member could decode more records at once."""

    async def leave(self) -> None: ...

    async def commit_offsets(self, offsets: Mapping[int, int]) -> bool:
        """Commit those that are still assigned. True if the group thereby confirmed this member."""

    async def open_partition(self, partition: int) -> int:
        """Make ready to fetch from the group's offset, or else the earliest record, and return where."""

    async def fetch(self, partition: int) -> tuple[Sequence[Incoming], int]:
        """Wait for the partition's next records, and return them with the offset that follows."""

    def close_partition(self, partition: int) -> None: ...

    async def oldest_record_ms(self) -> int | None:
        """The time of the oldest record on any topic that the app reads commands from."""


# How a delivery ended: a disposition, an attempt that is still open, a rejection, or a move elsewhere.
Result = Record | Attempt | BaseException | None


class Span(Protocol):
    """The trace of one delivery, or of one step of recovery."""

    # The context to store with the prefix and to carry on.
    trace: Headers

    def phase(self, name: str) -> AbstractContextManager[object]:
        """A part of the work, current for as long as the block lasts."""

    def failed(self, error_type: str) -> None:
        """The work has failed, in the phase that is open if there is one. Never pass an exception's text."""

    def staged(self, result: Result, duplicate: bool) -> None:
        """Its writes have joined a commit."""

    def committed(self) -> None: ...

    def end(self) -> None:
        """What it had to say is published, or is left to a successor."""


class Observer:
    """Hears what the core does. This one does nothing with it."""

    # With tracing on: whether the sampler is sure to drop work that has these headers. If so, it makes them current.
    drops: Callable[[Headers], bool] | None = None
    # By kind, a list that takes the duration of each run of its handler.
    handler_seconds: Mapping[str, list[float]] = {}

    def begin(self, operation: str, command: Command, envelope: Envelope, epoch: int) -> Span | None:
        """Called for what `drops` has let pass, in the task that does the work, whose current context it sets.

        The operation is process, recover, reconcile, resolve or turn. Work that is not sampled has no span.
        """
        return None

    def committed(self, batches: Sequence[Batch], seconds: float) -> None:
        pass

    def lease_taken(self, partition: int) -> None:
        pass


@dataclass(frozen=True, slots=True)
class Ports:
    """What every part of one process may use."""

    journal: Journal
    tuning: Tuning
    clock: Clock
    observer: Observer
    health: Health
    tasks: Tasks
