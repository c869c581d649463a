"""All that one owned partition writes passes through its `Writer`."""

import asyncio
from collections.abc import Callable

from onceward_contracts.batch import Batch
from onceward_contracts.session import Session
from onceward_journal import JournalUnavailableError
from onceward_journal.driver import Transaction
from onceward_journal.errors import TransactionConflictError
from onceward_journal.writes import CommitRow, Writes

from ...runtime.signals import Signal
from ..ownership import Life, Ownership
from ..ports import Ports, Span
from .outbox import Outbox
from .publisher import Publisher

# After this long, a running attempt becomes a pending item, so that its commit's row can go.
LIGHT_PREFIX_MS = 1000
# Lanes may not run ahead without end: small commands can have large results, and one commit takes them all.
STAGED_BYTES_MAX = 4_000_000


class Commit(Batch):
    """A batch, with all that waits for it to be durable."""

    def __init__(self, partition: int, epoch: int) -> None:
        super().__init__(partition, epoch)
        # The offsets, dedupe entries and bytes of buffer to release once it is durable.
        self.offsets: list[int] = []
        self.index_keys: list[str] = []
        self.freed = 0
        self.spans: list[Span] = []
        self.durable = Signal()


class Writer:
    """It owns the commit being staged, the one that is out, and the outbox.

    Group commits are made one at a time and in order. A handler's own transaction may pass them, so its session
    must have nothing in them. Only the methods that are `async` block, on the journal or on room in the outbox.
    """

    def __init__(
        self,
        ports: Ports,
        ownership: Ownership,
        publisher: Publisher | None,
        on_staged: Callable[["Writer"], None],
        buffer_share: Callable[[], int],
    ) -> None:
        self._ports = ports
        self._on_staged = on_staged
        self._publishes = publisher is not None
        self.ownership = ownership
        self.now_ms = ports.clock.now_ms
        self.outbox = Outbox(ownership, publisher, buffer_share)
        # Told of each commit once it is durable.
        self.on_commit: Callable[[Commit], None] = lambda commit: None
        self.staged: Commit | None = None
        self._out: Commit | None = None
        self._next_block = -1
        self.last_group_commit = 0

    async def take_over(self) -> None:
        """Make pending items of the prefixes that earlier epochs left open, and publish what they did not."""
        ownership, journal = self.ownership, self._ports.journal
        self._next_block = await ownership.read(journal.next_block, ownership.partition)
        inherited = await ownership.read(journal.inherited, ownership.partition, ownership.epoch)
        for prefix in await ownership.read(journal.open_prefixes, ownership.partition) if inherited else ():
            self.staging().inherit(prefix)
        await self.barrier()
        for key, unpublished in inherited.items():
            if not unpublished:
                self.outbox.inherit(key, [])
            elif self._publishes:
                self.outbox.inherit(key, await ownership.read(journal.messages_of, key))
                await ownership.changed.until(self.outbox.has_room)
        await ownership.changed.until(lambda: not self.outbox.size)
        self.tidy()

    def staging(self) -> Commit:
        """The batch that the next commit takes. Fill it without awaiting, and what you add is atomic."""
        if not self.ownership.takes_writes:
            raise asyncio.CancelledError
        return self.staged or self._begin()

    def _begin(self) -> Commit:
        self.staged = Commit(self.ownership.partition, self.ownership.epoch)
        self._on_staged(self)
        return self.staged

    def is_unwritten(self, session: Session) -> bool:
        return any(commit is not None and commit.involves(session) for commit in (self.staged, self._out))

    async def barrier(self) -> None:
        """Wait until all that is staged is durable."""
        if commit := self.staged or self._out:
            await commit.durable.next()

    async def until_written(self, session: Session) -> None:
        if self.is_unwritten(session):
            await self.barrier()

    async def until_safe_to_call(self) -> None:
        """Wait until all that is staged is durable, and the lease is still ours: the process may have been frozen."""
        if commit := self.staged or self._out:
            await commit.durable.next()
        if not self.ownership.is_valid():
            await self.ownership.until_valid()

    async def catch_up(self) -> None:
        """Wait until what is staged is durable, and the outbox has room for more."""
        await self.barrier()
        await self.ownership.changed.until(self.outbox.has_room)

    def tidy(self) -> None:
        """Have the rows of earlier commits deleted, if nothing else is being committed that would do it."""
        if self.ownership.takes_writes:
            before_ms = self.now_ms() - LIGHT_PREFIX_MS
            for session, prefix in self.outbox.open_prefixes():
                if prefix.started_ms <= before_ms:
                    self.staging().save(session)
            if self.outbox.has_spent():
                self.staging()

    async def flush(self) -> None:
        """Once nothing more can be staged, wait until all is written and published, and the journal says so."""
        ownership = self.ownership

        def is_done() -> bool:
            return ownership.life is Life.LOST or not (self.staged or self._out or self.outbox.size)

        await ownership.changed.until(is_done)
        if self.outbox.has_spent() and ownership.life is not Life.LOST:
            self._begin()
            await ownership.changed.until(is_done)

    def seal(self) -> tuple[Commit, Writes]:
        """Take what is staged, as the next group commit."""
        commit, outbox = self.staged, self.outbox
        assert commit is not None and self._out is None
        self._out, self.staged = commit, None
        number = outbox.take_number()
        needed, spent = outbox.take_unchecked(), outbox.take_spent()
        return commit, self._with_blocks(Writes.of(commit, number, self._next_block, outbox.watermark(), needed, spent))

    def _with_blocks(self, writes: Writes) -> Writes:
        assert self._next_block >= 0, "a commit before the takeover"
        self._next_block += len(writes.blocks)
        return writes

    def committed(self, commit: Commit, row: CommitRow) -> None:
        """The commit is durable: only now may its offsets advance and its messages leave."""
        if commit is self._out:
            self._out, self.last_group_commit = None, row.number
        if self.ownership.life is Life.LOST:
            return
        self.on_commit(commit)
        for span in commit.spans:
            span.committed()
        self.outbox.committed(row, commit, commit.spans)
        for callback in commit.after_commit:
            callback()
        self.ownership.changed.fire()

    async def commit_own(self, commit: Commit, transaction: Transaction) -> None:
        """Commit with a handler's own transaction, or lose the partition. Raises why, if it was rolled back."""
        ports, ownership, outbox = self._ports, self.ownership, self.outbox
        writes = self._with_blocks(Writes.of(commit, outbox.take_number(), self._next_block, None, outbox.latest()))
        began = ports.clock.monotonic()
        try:
            obstacle = await transaction.commit(writes)
        except Exception as error:
            # Whatever failed may have come after the COMMIT, so the journal is asked before anything runs again.
            if not await ownership.read(ports.journal.was_committed, writes.commit.key):
                is_unanswered = isinstance(error, JournalUnavailableError)
                outbox.give_up(writes.commit.key, may_arrive=is_unanswered)
                raise (TransactionConflictError() if is_unanswered else error) from error.__cause__
            obstacle = None
        if ports.journal.is_fenced(obstacle):
            ownership.move_to(Life.LOST)
        else:
            self.committed(commit, writes.commit)
            ports.observer.committed([commit], ports.clock.monotonic() - began)
