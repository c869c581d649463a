"""Freezes the current journal format: `python -m tests.frozen`. It needs pg_dump."""

import argparse
import asyncio
import json
import logging
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from onceward_contracts.records import Request
from tests.frozen import CURRENT_FORMAT, FOLDER, migration_digests
from tests.frozen.app import MADE_AT, HarnessAt, build
from tests.servers import postgres_server, scratch_database


async def leave_work_unfinished(url: str) -> None:
    async with HarnessAt(build([], stuck=True), url, MADE_AT, patience=1) as worker:

        async def send(session_id, kind, payload=None, command_id="first"):
            await worker.send(session_id, kind, payload, command_id=command_id)

        await send("settled", "note", "caf\u00e9 \x00")
        await send("retry", "busy")
        await send("hold", "book")
        await send("timer", "remind", "rang")
        await worker.input("gate", "ask", command_id="first")
        await worker.input("expiring-gate", "ask briefly", command_id="first")

        # A first crash turns these into doubts.
        await send("doubt", "charge", "receipt-1")
        await send("request", "mail")
        await worker.crash()
        await worker.restart()
        for session_id in ("retry", "hold", "doubt", "request"):
            for text in ("second", "third"):
                await send(session_id, "note", text, text)

        # The second leaves these open.
        await send("landed", "charge", "receipt-2")
        await send("lost", "charge")
        await send("unknown", "mail")
        await send("repeatable", "sync")
        for text in ("hang", "owed"):
            await worker.input("turns", text, command_id=text)

        worker._process.connection.publish = lambda messages: asyncio.Event().wait()
        await send("outbox", "note", "unpublished")
        await worker.crash()
        request = Request("applied", "request", "first", b'"by hand"', "an operator", "It is in the log.")
        await worker.journal.file_request(0, request)


def freeze_sqlite(target: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(leave_work_unfinished(f"sqlite:///{folder}/journal.db"))
        target.unlink(missing_ok=True)
        with closing(sqlite3.connect(f"{folder}/journal.db")) as connection:
            connection.execute("VACUUM INTO ?", (str(target),))


def freeze_postgres(target: Path) -> None:
    with postgres_server() as server, scratch_database(server) as url:
        asyncio.run(leave_work_unfinished(url))
        argv = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", "--no-toast-compression", url]
        dump = subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout
    # Without psql's own commands and newer servers' settings, any client restores it on any supported server.
    plain = re.sub(r"^(\\(un)?restrict|--|SET transaction_timeout).*\n", "", dump, flags=re.MULTILINE)
    target.write_text(re.sub(r"\n{3,}", "\n\n", plain).strip() + "\n")


parser = argparse.ArgumentParser(prog="python -m tests.frozen", description=__doc__)
parser.add_argument("--replace", action="store_true", help="only for a format that was never released")
folder = FOLDER / f"format_{CURRENT_FORMAT}"
if not parser.parse_args().replace and folder.exists():
    parser.error(f"format {CURRENT_FORMAT} is frozen already. To change the journal, add a migration.")
logging.disable(logging.ERROR)
folder.mkdir(exist_ok=True)
freeze_sqlite(folder / "journal.sqlite")
freeze_postgres(folder / "postgres.sql")
(folder / "migrations.json").write_text(json.dumps(migration_digests(CURRENT_FORMAT), indent=2) + "\n")
