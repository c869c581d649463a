"""The journal as a worker uses it, written once over either driver."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, TypeVar

from onceward_contracts import answers
from onceward_contracts.blocks import IDS_PER_PARTITION, Stored, records_in
from onceward_contracts.records import (
    Envelope,
    Message,
    Outgoing,
    Pending,
    Prefix,
    Record,
    Request,
    UnreadableError,
    pack,
    unpack,
)
from onceward_contracts.session import Session, index_stem

from .driver import Driver, Obstacle, Row, Wanted, among
from .errors import JournalError
from .statements import statements
from .upgrade.steps import prepare
from .upgrade.watcher import LogWatcher, Watcher
from .writes import CommitKey, Writes

Shape = TypeVar("Shape")
_SQL = statements("store")


class Lease(NamedTuple):
    partition: int
    epoch: int
    holder: str | None
    # By the database's clock. Once the lease is released or has expired, minus the time since.
    remaining_ms: int
    # The number of the last commit under this epoch.
    commits: int = 0


class Grant(NamedTuple):
    partition: int
    epoch: int
    # Takeovers from a holder that never let go, since the partition last ran steadily.
    crashes: int


class Due(NamedTuple):
    due_ms: int
    session_key: bytes


class Filed(NamedTuple):
    id: int
    partition: int
    request: Request


def _parked_envelope(body: bytes) -> Envelope:
    """A damaged one stands for its own bytes, which are no command either."""
    try:
        return unpack(body, Envelope)
    except UnreadableError:
        return Envelope(body)


class Journal:
    def __init__(self, driver: Driver, app: str, journal_id: str) -> None:
        self.driver = driver
        self.app = app
        self.id = journal_id

    @classmethod
    async def open(cls, driver: Driver, app: str, migrate: bool = True, watcher: Watcher | None = None) -> "Journal":
        """With `migrate`, create the journal or bring it up to date. Without, it must be so already.

        An upgrade waits for the old release's workers to stop, and may be long. By default it reports to the log.
        """
        try:
            journal_id = await prepare(driver, app, migrate, watcher or LogWatcher())
        except BaseException:
            await driver.close()
            raise
        return cls(driver, app, journal_id)

    async def close(self) -> None:
        await self.driver.close()

    async def among(self, sql: str, values: Sequence[object], *arguments: object) -> list[Row]:
        """Run a statement whose `{}` stands for a list of any length."""
        return await among(self.driver, sql, values, *arguments)

    async def leases(self) -> dict[int, Lease]:
        return {lease.partition: lease for lease in map(Lease._make, await self.driver.query(_SQL["leases"]))}

    async def acquire(self, partition: int, holder: str, seconds: float, idle_seconds: float = 0) -> Grant | None:
        """Raise the epoch and record the fence, if nobody has held the lease for `idle_seconds`."""
        await self.driver.query(_SQL["add_partition"], partition)
        rows = await self.driver.query(
            _SQL["acquire"], partition, holder, int(seconds * 1000), int(idle_seconds * 1000)
        )
        return next(map(Grant._make, rows), None)

    async def renew(self, holder: str, partitions: Collection[int], seconds: float) -> dict[int, int]:
        """The epoch of each lease that was extended. An expired one is, if nobody has taken it."""
        rows = await self.among(_SQL["renew"], list(partitions), holder, int(seconds * 1000))
        return dict(map(tuple, rows))

    async def release(self, partition: int, epoch: int) -> None:
        await self.driver.query(_SQL["release"], partition, epoch)

    async def mark_steady(self, partition: int, epoch: int) -> None:
        await self.driver.query(_SQL["mark_steady"], partition, epoch)

    async def ended_in_crash(self, partition: int, epoch: int) -> bool:
        return bool(await self.driver.query(_SQL["followed_a_crash"], partition, epoch + 1))

    async def had_holder_outside(self, prefix: str) -> bool:
        """Whether any epoch was granted to a holder whose name does not start so."""
        return bool(await self.driver.query(_SQL["holder_outside"], prefix))

    async def home(self, session_id: str) -> int | None:
        return next((home for (home,) in await self.driver.query(_SQL["home"], session_id.encode())), None)

    async def stems(self, session_ids: Iterable[str]) -> dict[str, str]:
        """How the index keys of each known session's commands begin."""
        rows = await self.among(_SQL["numbers"], [session_id.encode() for session_id in session_ids])
        return {key.decode(): index_stem(number) for key, number in rows}

    async def find(self, index_keys: Sequence[str]) -> dict[str, Stored]:
        """The record of each command that is finished."""
        found: dict[str, Stored] = {}
        for body, places in await self.driver.find(index_keys) if index_keys else ():
            words = places.split()
            found.update(zip(words[::2], records_in(body, map(int, words[1::2])), strict=True))
        return found

    async def load(self, wanted: Sequence[Wanted]) -> dict[str, Session]:
        """Load each session, first making the asking partition its home if it has none.

        A session is missing from the answer only if it is new and the lease is gone, or was just pruned.
        """
        sessions: dict[str, Session] = {}
        items = defaultdict(list)
        for session_key, kind, key, body, first, second, home, holds in (
            await self.driver.load(wanted) if wanted else ()
        ):
            name = session_key.decode()
            if kind is None:
                sessions[name] = Session(name, home, stem=index_stem(second), sequence=first, state=body)
            else:
                items[name].append(Pending(kind, key, body, due_ms=first, holds=bool(holds), since_ms=second))
        for name, of_session in items.items():
            for item in sorted(of_session, key=lambda item: (item.kind, item.key)):
                sessions[name].add(item)
        return sessions

    async def commit(self, parts: Sequence[Writes]) -> set[int]:
        """Write each partition's commit under its fence, once, however often it is offered. Returns the leases lost."""
        lost: set[int] = set()
        while parts and (obstacles := await self.driver.write(Writes.joined(parts))):
            lost.update(partition for partition, obstacle in obstacles.items() if self.is_fenced(obstacle))
            parts = [part for part in parts if part.commit.partition not in obstacles]
        return lost

    def is_fenced(self, obstacle: Obstacle | None) -> bool:
        """Raises for a gap, after which no worker may go on."""
        if obstacle == "gap":
            raise JournalError(
                self.driver.address,
                "it has lost commits that it acknowledged, as after a restore or an asynchronous failover. "
                "Commands since then could be applied twice: reconcile them before starting workers again.",
            )
        return obstacle == "fenced"

    async def was_committed(self, key: CommitKey) -> bool:
        """Whether a handler's transaction committed. This takes its number, so one that has not never will."""
        await self.driver.query(_SQL["void_commit"], *key)
        rows = await self.driver.query(_SQL["commit_contents"], *key)
        return any(first_block is not None for first_block, _, _ in rows)

    async def next_block(self, partition: int) -> int:
        first = partition * IDS_PER_PARTITION
        ((last,),) = await self.driver.query(_SQL["last_block"], first, first + IDS_PER_PARTITION)
        return first if last is None else int(last) + 1

    async def open_prefixes(self, partition: int) -> list[Prefix]:
        """Those that are neither ended nor pending items yet."""
        rows = await self.driver.query(_SQL["prefixes"], partition)
        prefixes = [prefix for (body,) in rows for prefix in self._unpack(body, list[Prefix], partition)]
        keys = list({prefix.session_key: None for prefix in prefixes})
        saved_at = dict(map(tuple, await self.among(_SQL["sequences"], keys)))
        return [prefix for prefix in prefixes if saved_at.get(prefix.session_key, prefix.sequence) < prefix.sequence]

    async def inherited(self, partition: int, epoch: int) -> dict[CommitKey, int]:
        """The commits that earlier epochs left standing, in order, and how many messages each has yet to publish."""
        rows = await self.driver.query(_SQL["standing_commits"], partition, epoch)
        return {CommitKey(partition, earlier, number): unpublished for earlier, number, unpublished in rows}

    async def messages_of(self, key: CommitKey) -> list[Message]:
        messages = []
        for first_block, last_block, outgoing in await self.driver.query(_SQL["commit_contents"], *key):
            blocks = [] if first_block is None else await self.driver.query(_SQL["blocks"], first_block, last_block)
            stored = [record for count, body in blocks for record in records_in(body, range(count))]
            others = self._unpack(outgoing, list[Outgoing], key.partition) if outgoing else []
            messages += answers.rebuilt([record for record in stored if isinstance(record, Record)], others)
        return messages

    def _unpack(self, body: bytes, shape: type[Shape], partition: int) -> Shape:
        try:
            return unpack(body, shape)
        except UnreadableError as error:
            reason = f"a row of partition {partition} in its table `commits` is damaged ({error})."
            raise JournalError(self.driver.address, reason) from None

    async def due(self, partition: int, after: Due, limit: int) -> list[Due]:
        """The next of the partition's pending items, in order."""
        return list(map(Due._make, await self.driver.query(_SQL["due"], partition, *after, limit)))

    async def parked(self, session_key: bytes, after: str, limit: int, bytes_max: int) -> list[tuple[str, Envelope]]:
        """The head of the session's parked tail, with each one's key. The first is given whatever its size."""
        rows = await self.driver.query(_SQL["parked"], session_key, after, limit, bytes_max)
        return [(key, _parked_envelope(body)) for key, body in rows]

    async def first_effect(self, session_key: bytes, runtime_id: str) -> int:
        """The sequence of an event that the command caused, wherever it stands; zero if there is none."""
        ((sequence,),) = await self.driver.query(_SQL["first_effect"], session_key, runtime_id)
        return sequence or 0

    async def history(self, session_id: str, last: int | None) -> list[bytes]:
        """The session's history entries, oldest first: all, or the `last` so many."""
        rows = await self.driver.query(_SQL["history"], session_id.encode(), 2**62 if last is None else last)
        return [entry for (entry,) in reversed(rows)]

    async def file_request(self, partition: int, request: Request) -> int:
        ((number,),) = await self.driver.query(_SQL["file_request"], partition, pack(request))
        return int(number)

    async def requests(self, holder: str, limit: int) -> list[Filed]:
        """The oldest that wait on this holder."""
        rows = await self.driver.query(_SQL["requests"], holder, limit)
        return [Filed(number, partition, unpack(body, Request)) for number, partition, body in rows]

    async def unsettled_partitions(self, now_ms: int) -> set[int]:
        """Where a holder that runs no handlers would find something to do."""
        return {partition for (partition,) in await self.driver.query(_SQL["unsettled_partitions"], now_ms)}
