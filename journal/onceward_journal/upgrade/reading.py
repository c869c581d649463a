"""Reads format 1's finished commands."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import orjson
from msgspec import Struct

from onceward_contracts.blocks import Stored
from onceward_contracts.records import DamagedRecord, Record, UnreadableError, unpack
from onceward_contracts.wire import CommandKeys

from ..driver import Exclusive
from .sql import in_dialect

# The first read leaves out larger records, so that it needs no bound of its own.
SMALL_BYTES = 4000
LARGE_BYTES_PER_STEP = 16_000_000
_ANY_SIZE = 2**31 - 1

_keys_of = lru_cache(maxsize=4096)(CommandKeys)


class Finished(NamedTuple):
    key: str
    # `None` if the damage hides it.
    session_id: str | None
    record: Stored


class _Head(Struct, array_like=True):
    """How a record begins."""

    session_id: str


async def read(database: Exclusive, app: str, keys: Sequence[str]) -> list[Finished | None]:
    """The commands of as many of the first keys as fit in a step, and at least one. `None` for a key that has none."""
    sql = in_dialect(database, "commands")
    rows = await database.query(sql, orjson.dumps(keys).decode(), SMALL_BYTES)
    large_sizes = {key: size for key, _, size, body in rows if body is None}
    if large_sizes:
        keys = _head_that_fits(keys, large_sizes)
        large = [key for key in keys if key in large_sizes]
        rows = [*rows, *await database.query(sql, orjson.dumps(large).decode(), _ANY_SIZE)]
    found = {key: (sequence, body) for key, sequence, _, body in rows}
    return [_decoded(app, key, *found[key]) if key in found else None for key in keys]


def _head_that_fits(keys: Sequence[str], sizes: dict[str, int]) -> Sequence[str]:
    total = 0
    for count, key in enumerate(keys, 1):
        total += sizes.get(key, 0)
        if total >= LARGE_BYTES_PER_STEP:
            return keys[:count]
    return keys


def _decoded(app: str, key: str, sequence: int, body: bytes) -> Finished:
    try:
        record = unpack(body, Record)
        # Retention finds a record's key by its ids, so one whose ids are not its key's is damaged too.
        if _keys_of(app, record.session_id).of(record.command_id) == key:
            return Finished(key, record.session_id, record)
    except UnreadableError:
        pass
    return Finished(key, _legible_session(app, key, body), DamagedRecord(sequence, body))


def _legible_session(app: str, key: str, body: bytes) -> str | None:
    with suppress(UnreadableError):
        session_id = unpack(body, _Head).session_id
        if key.startswith(_keys_of(app, session_id).prefix):
            return session_id
    return None
