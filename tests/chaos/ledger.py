"""The outside world: a file that every handler appends to, and a table for the `transaction` handlers."""

import heapq
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from onceward import Context
from tests.checker import Entry

VOID = "void"


class Ledger:
    """An append is one system call, so the order of the file is the order of events, across processes."""

    def __init__(self, app: str, folder: Path) -> None:
        self.path = Path(folder) / f"{app}.ledger"
        self.path.touch()
        self.table = f'"ledger_{app}"'

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def write(self, ctx: Context, effects: str) -> None:
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, _line(ctx, effects))
        finally:
            os.close(file)

    async def create_table(self, db) -> None:
        await db.execute(f"CREATE TABLE {self.table} (number bigserial, file_size bigint, line bytea)")

    async def write_row(self, ctx: Context) -> None:
        # The file's size gives the row its place among the file's entries.
        insert = f"INSERT INTO {self.table} (file_size, line) VALUES ($1, $2)"
        await ctx.db.execute(insert, self.size, _line(ctx, "transaction"))

    async def rows(self, db) -> list[tuple[int, bytes]]:
        return [tuple(row) for row in await db.fetch(f"SELECT file_size, line FROM {self.table} ORDER BY 1, number")]

    def find_or_void(self, ctx: Context, since: int) -> bool:
        """As a payment provider does: whether the call landed, and if not, it never will. It is not before `since`."""
        self.write(ctx, VOID)
        start = b"\n" + orjson.dumps([ctx.session_id, ctx.command_id])[:-1] + b","
        with self.path.open("rb") as file:
            file.seek(since)
            text = b"\n" + file.read()
        return text.find(start) != text.find(start + orjson.dumps(VOID))

    def entries(self, rows: Iterable[tuple[int, bytes]] = ()) -> Iterator[Entry]:
        voided_under: dict[tuple[str, str], int] = {}
        for _, line in heapq.merge(rows, self._lines(), key=lambda placed: placed[0]):
            entry = Entry(*orjson.loads(line))
            if entry.effects == VOID:
                voided_under[entry[:2]] = entry.lease_epoch
            # Only the one call of a process that was frozen is declined. Any other is for the checker to see.
            elif entry.lease_epoch >= voided_under.pop(entry[:2], 0):
                yield entry

    def runs_of(self, command_id: str) -> list[Entry]:
        return [entry for entry in self.entries() if entry.command_id == command_id]

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        size = 0
        with self.path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n"):
                    yield size, line
                size += len(line)


def _line(ctx: Context, effects: str) -> bytes:
    entry = Entry(ctx.session_id, ctx.command_id, effects, ctx.lease_epoch, ctx.attempt, ctx.idempotency_key)
    return orjson.dumps(tuple(entry), option=orjson.OPT_APPEND_NEWLINE)
