"""The inbox, one transaction for a whole batch. A lookup and a COPY beat INSERT ON CONFLICT."""

from itertools import islice

import asyncpg

from benchmarks.peers import inbox_sql, job
from benchmarks.peers.counting import count, identities


async def open_inbox() -> asyncpg.Connection:
    database = await asyncpg.connect(job.POSTGRES, server_settings=inbox_sql.PLANNER)
    await database.execute(inbox_sql.SCHEMA)
    return database


async def apply_batch(database: asyncpg.Connection, commands: list[dict], with_notes: bool) -> list[dict]:
    batch = identities(commands)
    session_ids, command_ids = zip(*batch, strict=True)
    async with database.transaction():
        counters = dict(await database.fetch(inbox_sql.LOCK_COUNTERS, list(set(session_ids))))
        found = await database.fetch(inbox_sql.FIND_SEEN, session_ids, command_ids)
        seen = {(session_id, command_id): result for session_id, command_id, result in found}
        known = len(seen)
        answers = count(batch, seen, counters)
        new = [(*identity, result) for identity, result in islice(seen.items(), known, None)]
        await database.copy_records_to_table("inbox", records=new)
        if with_notes:
            notes = [
                (command["command_id"], command["payload"]["note"])
                for command, answer in zip(commands, answers, strict=True)
                if not answer["duplicate"]
            ]
            await database.copy_records_to_table("notes", records=notes)
        await database.execute(inbox_sql.SAVE_COUNTERS, list(counters), list(counters.values()))
    return answers
