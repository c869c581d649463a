"""Turns the rows of format 1's outbox into commits that have yet to be published."""

from onceward_contracts.records import Message, Outgoing, UnreadableError, pack, unpack

from ..driver import Exclusive
from ..writes import CommitKey
from .sql import SQL
from .watcher import Watcher

ROWS_PER_STEP = 1000
BYTES_PER_STEP = 16_000_000


async def move_some(database: Exclusive, watcher: Watcher) -> bool:
    """False if none was left."""
    keys, commits = [], []
    for partition, epoch, number, count, body in await database.query(SQL["outbox"], ROWS_PER_STEP, BYTES_PER_STEP):
        try:
            # Answers are published in order of sequence, and those with the same one stay as they are.
            body = pack([Outgoing(0, message) for message in unpack(body, list[Message])])
        except UnreadableError:
            watcher.warn(
                f"A row of partition {partition} in the outbox cannot be read. It is kept as it is in the table "
                f"`commits`, under epoch {epoch} and number {number}, and stops the worker that takes that partition."
            )
        keys.append(key := CommitKey(partition, epoch, number))
        commits.append((*key, count, body))
    await database.for_each(SQL["add_commit"], commits)
    await database.for_each(SQL["remove_outbox_row"], keys)
    return bool(keys)
