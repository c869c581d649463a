"""Builds journals of format 1, with the rows and the statements of the release that wrote them."""

from collections import defaultdict
from contextlib import asynccontextmanager

import msgspec

from onceward_contracts.records import Record, pack
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal import Journal, driver_for

AT_MS = 1_700_000_000_000

ACQUIRE = """UPDATE journal.leases SET epoch = epoch + 1, holder = $2, expires_ms = journal.now_ms() + $3,
    crashes = crashes + CASE WHEN holder <> $2 THEN 1 ELSE 0 END
    WHERE partition = $1 AND (holder = $2 OR expires_ms + $4 <= journal.now_ms()) RETURNING partition, epoch, crashes"""
ADD_LEASE = "INSERT INTO journal.leases (partition) VALUES ($1) ON CONFLICT DO NOTHING"
RENEW = """UPDATE journal.leases SET expires_ms = journal.now_ms() + $2
    WHERE holder = $1 AND partition IN ($3) RETURNING partition, epoch"""
RELEASE = """UPDATE journal.leases SET holder = NULL, expires_ms = journal.now_ms()
    WHERE partition = $1 AND epoch = $2 AND holder IS NOT NULL"""
MARK_STEADY = "UPDATE journal.leases SET crashes = 0 WHERE partition = $1 AND epoch = $2"
LAY_FLOOR = "INSERT INTO journal.floors (topic, partition, first_offset) VALUES ($1, 0, 0)"
POSTGRES_CLAIM = "SELECT * FROM journal.claim_sessions($1, $2)"
POSTGRES_COMMIT = f"SELECT * FROM journal.commit_batches({', '.join(f'${number}' for number in range(1, 18))})"
_HELD = "FROM leases WHERE partition = ?2 AND epoch = ?3 AND holder IS NOT NULL"
SQLITE_CLAIM = f"INSERT OR IGNORE INTO sessions SELECT ?1, ?2, (SELECT sequence_floor FROM meta), 0, x'' {_HELD}"
# A commit began with this, and wrote only if it gave a row.
SQLITE_FENCE = f"SELECT partition, number FROM progress WHERE partition = ?1 AND EXISTS (SELECT 1 {_HELD})"

ADD_SESSION = "INSERT INTO journal.sessions VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING"
ADD_COMMAND = "INSERT INTO journal.commands VALUES ($1, $2, $3)"
ADD_TALLY = """INSERT INTO journal.tallies (at_ms, partition, kind, disposition, count, keys)
    VALUES ($1, $2, $3, $4, $5, $6)"""


def record_of(app, session_id, command_id, sequence, at_ms=AT_MS, kind="note", disposition="applied", payload=None):
    key = CommandKeys(app, session_id).of(command_id)
    raw = {"session_id": session_id, "command_id": command_id, "command_kind": kind, "payload": payload}
    outcome = "succeeded" if disposition == "applied" else "not_executed"
    return Record(
        *(session_id, command_id, key, kind, "state", f"1.{sequence}", 1, 1, None, sequence, disposition, outcome),
        *(b'{"ok":true}', None, None, at_ms, at_ms, (), (), msgspec.json.encode(raw)),
    )


def packed(record: Record) -> bytes:
    """Format 1's records had no `source`."""
    return pack(msgspec.structs.astuple(record)[:-1])


class OldJournal:
    def __init__(self, url, app):
        self.url, self.app = url, app
        self.driver = driver_for(url, app)
        self.query = self.driver.query
        self.records = []
        self._sequences = defaultdict(int)

    async def create(self):
        async with self.driver.exclusively() as database:
            await database.apply(1)
            await database.query("INSERT INTO journal.meta (app, journal_id) VALUES ($1, 'old')", self.app)

    async def acquire(self, partition, holder, seconds):
        await self.query(ADD_LEASE, partition)
        return await self.query(ACQUIRE, partition, holder, int(seconds * 1000), 0)

    async def settle(self, names, partition=0, at_ms=AT_MS, kind="note", disposition="applied", tally=True, **members):
        """One commit of these (session id, command id) pairs."""
        records = []
        for session_id, command_id in names:
            self._sequences[session_id] += 1
            sequence = self._sequences[session_id]
            records.append(record_of(self.app, session_id, command_id, sequence, at_ms, kind, disposition, **members))
        places = [(each.session_id.encode(), each.sequence) for each in records]
        async with self.driver.exclusively() as database:
            await database.for_each(ADD_SESSION, [(key, partition, 0, at_ms, b"") for key, _ in places])
            await database.for_each("UPDATE journal.sessions SET sequence = $2 WHERE session_id = $1", places)
            await database.for_each(ADD_COMMAND, [(each.runtime_id, each.sequence, packed(each)) for each in records])
            if tally:
                keys = " ".join(each.runtime_id for each in records)
                await database.query(ADD_TALLY, at_ms, partition, kind, disposition, len(records), keys)
        self.records += records
        return records

    async def prune_session(self, session_id):
        await self.query("DELETE FROM journal.sessions WHERE session_id = $1", session_id.encode())
        floor = self._sequences[session_id]
        await self.query("UPDATE journal.meta SET sequence_floor = $1 WHERE sequence_floor < $1", floor)

    async def damage(self, record, body):
        await self.query("UPDATE journal.commands SET record = $2 WHERE key = $1", record.runtime_id, body)

    async def add_to_outbox(self, partition, epoch, number, messages):
        row = (partition, epoch, number, len(messages), pack(messages))
        await self.query("INSERT INTO journal.outbox VALUES ($1, $2, $3, $4, $5)", *row)

    async def tables(self):
        if schema := getattr(self.driver, "schema", None):
            rows = await self.query("SELECT tablename FROM pg_tables WHERE schemaname = $1", schema.strip('"'))
        else:
            rows = await self.query("SELECT name FROM sqlite_schema WHERE type = 'table'")
        return {name for (name,) in rows}

    async def contents(self):
        return {
            table: sorted(repr(tuple(row)) for row in await self.query(f"SELECT * FROM journal.{table}"))
            for table in await self.tables()
        }

    @asynccontextmanager
    async def upgraded(self, watcher=None):
        journal = await Journal.open(driver_for(self.url, self.app), self.app, watcher=watcher)
        try:
            yield journal
        finally:
            await journal.close()


@asynccontextmanager
async def old_journal(url, app):
    old = OldJournal(url, app)
    try:
        await old.create()
        yield old
    finally:
        await old.driver.close()


async def found_by_repeats(journal, records):
    """What a worker would find if each of these commands came again."""
    stems = await journal.stems({each.session_id for each in records})
    keys = [index_key(stems[each.session_id], each.runtime_id) for each in records]
    found = await journal.find(keys)
    return [found.get(key) for key in keys]
