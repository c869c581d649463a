"""The journal as a worker uses it, written once over either driver."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import uuid4

from onceward_contracts.records import PARKED, Debt, Envelope, Message, Request, UnreadableError, pack, unpack
from onceward_contracts.session import Batch, Session

from .driver import Driver, Row, Writes, check_not_newer, migrations
from .errors import JournalError


class Lease(NamedTuple):
    partition: int
    epoch: int
    holder: str | None
    # By the database's clock. Once the lease is released or has expired, minus the time since.
    remaining_ms: int
    # Group commits made under this epoch.
    commits: int = 0


class Grant(NamedTuple):
    partition: int
    epoch: int
    # Takeovers from a holder that never let go, since the partition last ran steadily.
    crashes: int


class OutboxRow(NamedTuple):
    key: tuple[int, int, int]
    messages: list[Message]
    size: int


def placeholders(count: int, first: int = 1) -> str:
    return ", ".join(f"${number}" for number in range(first, first + count))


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
    async def open(cls, driver: Driver, app: str, migrate: bool = True) -> "Journal":
        """With `migrate`, create the journal or bring it up to date. Without, it must be so already."""
        try:
            version = await driver.version()
            check_not_newer(driver.address, version)
            if version < len(migrations("sqlite")):
                if not migrate:
                    lack = "is older than this release" if version else "does not exist there"
                    raise JournalError(
                        driver.address,
                        f"the journal of {app!r} {lack}. `onceward run` or `migrate` prepares it.",
                    )
                await driver.migrate(app, str(uuid4()))
            ((owner, journal_id),) = await driver.query("SELECT app, journal_id FROM journal.meta")
            if owner != app:
                raise JournalError(driver.address, f"it belongs to {owner!r}. Give {app!r} a file of its own.")
        except BaseException:
            await driver.close()
            raise
        return cls(driver, app, journal_id)

    async def close(self) -> None:
        await self.driver.close()

    async def leases(self) -> dict[int, Lease]:
        rows = await self.driver.query(
            """SELECT partition, epoch, holder, expires_ms - journal.now_ms(), coalesce(number, 0)
            FROM journal.leases LEFT JOIN journal.progress USING (partition) ORDER BY 1"""
        )
        return {row[0]: Lease(*row) for row in rows}

    async def acquire(self, partition: int, holder: str, seconds: float, idle_seconds: float = 0) -> Grant | None:
        """Raise the epoch and record the fence, if nobody has held the lease for `idle_seconds`."""
        await self.driver.query("INSERT INTO journal.leases (partition) VALUES ($1) ON CONFLICT DO NOTHING", partition)
        # Its own name on the lease means that the reply to an earlier try was lost.
        rows = await self.driver.query(
            """UPDATE journal.leases SET epoch = epoch + 1, holder = $2, expires_ms = journal.now_ms() + $3,
                crashes = crashes + CASE WHEN holder <> $2 THEN 1 ELSE 0 END
            WHERE partition = $1 AND (holder = $2 OR expires_ms + $4 <= journal.now_ms())
            RETURNING partition, epoch, crashes""",
            partition,
            holder,
            int(seconds * 1000),
            int(idle_seconds * 1000),
        )
        return Grant(*rows[0]) if rows else None

    async def renew(self, holder: str, partitions: Collection[int], seconds: float) -> dict[int, int]:
        """The epoch of each lease that was extended. An expired one is, if nobody has taken it."""
        rows = await self.driver.query(
            f"""UPDATE journal.leases SET expires_ms = journal.now_ms() + $2
            WHERE holder = $1 AND partition IN ({placeholders(len(partitions), 3)}) RETURNING partition, epoch""",
            holder,
            int(seconds * 1000),
            *partitions,
        )
        return {row[0]: row[1] for row in rows}

    async def release(self, partition: int, epoch: int) -> None:
        await self.driver.query(
            """UPDATE journal.leases SET holder = NULL, expires_ms = journal.now_ms()
            WHERE partition = $1 AND epoch = $2 AND holder IS NOT NULL""",
            partition,
            epoch,
        )

    async def mark_steady(self, partition: int, epoch: int) -> None:
        await self.driver.query(
            "UPDATE journal.leases SET crashes = 0 WHERE partition = $1 AND epoch = $2", partition, epoch
        )

    async def ended_in_crash(self, partition: int, epoch: int) -> bool:
        rows = await self.driver.query(
            "SELECT after_crash FROM journal.fences WHERE partition = $1 AND epoch = $2", partition, epoch + 1
        )
        return bool(rows and rows[0][0])

    async def had_holder_outside(self, prefix: str) -> bool:
        """Whether any epoch was granted to a holder whose name does not start so."""
        sql = "SELECT 1 FROM journal.fences WHERE substr(holder, 1, length($1)) <> $1 LIMIT 1"
        return bool(await self.driver.query(sql, prefix))

    async def home(self, session_id: str) -> int | None:
        rows = await self.driver.query(
            "SELECT partition FROM journal.sessions WHERE session_id = $1", session_id.encode()
        )
        return rows[0][0] if rows else None

    async def find(self, keys: Sequence[str]) -> dict[str, Row]:
        """The (key, sequence, record) row of each command that is finished."""
        return {row[0]: row for row in await self.driver.find(keys)} if keys else {}

    async def claim(self, claims: Sequence[tuple[str, int, int]], at_ms: int) -> dict[str, Session]:
        """Load each (session, partition, epoch), first making the partition its home if it has none.

        A session is missing from the answer only if it is new and the lease is gone, or was just pruned.
        """
        if not claims:
            return {}
        rows = await self.driver.claim([(name.encode(), *lease) for name, *lease in claims], at_ms)  # type: ignore[misc]
        sessions: dict[str, Session] = {}
        debts = defaultdict(list)
        for session_key, kind, key, partition, body, number, holds, since_ms in rows:
            name = session_key.decode()
            if kind is None:
                sessions[name] = Session(name, partition, number, body)
            else:
                debts[name].append(Debt(kind, key, body, number, bool(holds), since_ms))
        for name, owed in debts.items():
            for debt in sorted(owed, key=lambda debt: (debt.kind, debt.key)):
                sessions[name].add(debt)
        return sessions

    async def commit(self, batches: Sequence[Batch], at_ms: int) -> set[int]:
        """Write each batch under its fence, once, however often it is offered. Returns the leases lost."""
        lost: set[int] = set()
        while batches:
            last = {row[0]: row[1] for row in await self.driver.write(Writes.of(batches, at_ms))}
            lost.update(batch.partition for batch in batches if batch.partition not in last)
            ahead = {batch: (batch.number or 0) - last[batch.partition] for batch in batches if batch.partition in last}
            if any(gap not in (0, 1) for gap in ahead.values()):
                raise JournalError(
                    self.driver.address,
                    "it has lost commits that it acknowledged, as after a restore or an asynchronous failover. "
                    "Commands since then could be applied twice: reconcile them before starting workers again.",
                )
            unwritten = [batch for batch, gap in ahead.items() if gap == 1]
            batches = [] if len(unwritten) == len(batches) else unwritten
        return lost

    async def row_once_quiet(self, session: Session, key: str) -> Row | None:
        """The command's row, once a handler's transaction whose reply was lost is over."""
        # That transaction wrote this row, so the lock waits until it has ended one way or the other.
        await self.driver.query("SELECT FROM journal.sessions WHERE session_id = $1 FOR UPDATE", session.key)
        return (await self.find([key])).get(key)

    async def due(self, partition: int, after: tuple[int, bytes], limit: int) -> list[tuple[int, bytes]]:
        """The next (due time, session) pairs of the partition's debts, in order."""
        rows = await self.driver.query(
            """SELECT due_ms, session_id FROM journal.debts
            WHERE partition = $1 AND due_ms IS NOT NULL AND (due_ms, session_id) > ($2, $3)
            ORDER BY due_ms, session_id LIMIT $4""",
            partition,
            *after,
            limit,
        )
        return [(row[0], row[1]) for row in rows]

    async def parked(self, session: Session, after: str, limit: int, bytes_max: int) -> list[tuple[str, Envelope]]:
        """The head of the session's parked tail. The first delivery is given whatever its size."""
        rows = await self.driver.query(
            f"""SELECT key, body FROM (
                SELECT key, body, sum(length(body)) OVER (ORDER BY key) - length(body) AS size_before FROM (
                    SELECT key, body FROM journal.debts WHERE session_id = $1 AND kind = '{PARKED}' AND key > $2
                    ORDER BY key LIMIT $3
                ) AS head
            ) AS sized WHERE size_before < $4 ORDER BY key""",
            session.key,
            after,
            limit,
            bytes_max,
        )
        return [(key, _parked_envelope(body)) for key, body in rows]

    async def unpublished(self, partition: int, after: tuple[int, int], limit: int) -> list[OutboxRow]:
        rows = await self.driver.query(
            """SELECT epoch, number, messages FROM journal.outbox
            WHERE partition = $1 AND (epoch, number) > ($2, $3) ORDER BY epoch, number LIMIT $4""",
            partition,
            *after,
            limit,
        )
        return [
            OutboxRow((partition, epoch, number), unpack(body, list[Message]), len(body))
            for epoch, number, body in rows
        ]

    async def first_effect(self, session: Session, runtime_id: str) -> int:
        """The sequence of an event that the command caused, wherever it stands; zero if there is none."""
        rows = await self.driver.query(
            "SELECT min(sequence) FROM journal.events WHERE session_id = $1 AND cause = $2 AND is_effect",
            session.key,
            runtime_id,
        )
        return rows[0][0] or 0

    async def history(self, session_id: str, last: int | None) -> list[bytes]:
        """The session's history entries, oldest first: all, or the `last` so many."""
        rows = await self.driver.query(
            "SELECT entry FROM journal.history WHERE session_id = $1 ORDER BY sequence DESC LIMIT $2",
            session_id.encode(),
            2**62 if last is None else last,
        )
        return [row[0] for row in reversed(rows)]

    async def file_request(self, partition: int, request: Request) -> int:
        rows = await self.driver.query(
            "INSERT INTO journal.requests (partition, body) VALUES ($1, $2) RETURNING id",
            partition,
            pack(request),
        )
        return int(rows[0][0])

    async def requests(self, holder: str, limit: int) -> list[tuple[int, int, Request]]:
        """The oldest (id, partition, request) that wait on this holder."""
        rows = await self.driver.query(
            """SELECT id, partition, body FROM journal.requests
            WHERE partition IN (SELECT partition FROM journal.leases WHERE holder = $1) ORDER BY id LIMIT $2""",
            holder,
            limit,
        )
        return [(number, partition, unpack(body, Request)) for number, partition, body in rows]

    async def unsettled_partitions(self, now_ms: int) -> set[int]:
        """Where a holder that runs no handlers would find something to do."""
        rows = await self.driver.query(
            """SELECT partition FROM journal.debts WHERE partition >= 0 AND kind = 'attempt'
            UNION SELECT partition FROM journal.debts
                WHERE partition >= 0 AND kind IN ('doubt', 'hold') AND due_ms BETWEEN 1 AND $1
            UNION SELECT partition FROM journal.requests
            UNION SELECT partition FROM journal.outbox""",
            now_ms,
        )
        return {row[0] for row in rows}
