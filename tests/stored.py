"""Looks at a journal's rows, and spoils them, behind the product's back."""

from onceward_contracts.batch import Batch
from onceward_contracts.blocks import body_of, records_in
from onceward_contracts.records import DamagedRecord
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal.writes import Writes


async def records(journal):
    """Every finished command's record, in the order of their prefixes."""
    blocks = await journal.driver.query("SELECT count, body FROM journal.blocks")
    found = [record for count, body in blocks for record in records_in(body, range(count))]
    return sorted(found, key=lambda record: record.prefix_sequence or record.sequence)


async def lose_records(journal):
    for table in ("keys", "blocks"):
        await journal.driver.query(f"DELETE FROM journal.{table}")


async def add_damaged_record(journal, session_id, command_id, sequence):
    query = journal.driver.query
    await query(
        "INSERT INTO journal.sessions (session_id, partition, sequence, touched_ms, state) VALUES ($1, 0, $2, 0, $3)",
        session_id.encode(),
        sequence,
        b"",
    )
    key = index_key(
        (await journal.stems([session_id]))[session_id], CommandKeys(journal.app, session_id).of(command_id)
    )
    body = body_of([DamagedRecord(sequence, b"\xc1")])
    await query("INSERT INTO journal.blocks VALUES (0, 0, 'note', 'applied', 1, $1, $2)", b"", body)
    await query("INSERT INTO journal.keys VALUES ($1, 0)", key)


async def make_prefixes_items(journal):
    """As the next holder of partition 0 would, before it reads any of them."""
    batch = Batch(0, 0)
    for prefix in await journal.open_prefixes(0):
        batch.inherit(prefix)
    writes = Writes.of(batch, 0, 0, 0)
    for row in writes.added:
        await journal.driver.query("INSERT INTO journal.pending VALUES ($1, $2, $3, $4, $5, $6, $7, $8)", *row)
    for row in writes.sessions:
        await journal.driver.query("UPDATE journal.sessions SET sequence = $2 WHERE session_id = $1", *row[:2])
