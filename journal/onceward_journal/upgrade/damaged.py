"""Gives index keys to the records that could not be read, so that each still stops a repeat.

The first group of a format 1 key depends on the session alone. This comes after all other commands are copied,
since they may bring a pruned session's row back.
"""

from collections import defaultdict
from collections.abc import Collection

from onceward_contracts.session import index_key, index_stem
from onceward_contracts.wire import CommandKeys

from ..driver import Exclusive
from .sql import SQL
from .watcher import Watcher
from .writing import add_keys

RECORDS_PER_STEP = 50_000
SESSIONS_PER_READ = 10_000


async def index_some(database: Exclusive, app: str, watcher: Watcher) -> bool:
    """False if none was left."""
    places: dict[str, int] = dict(map(tuple, await database.query(SQL["damaged"], RECORDS_PER_STEP)))
    if not places:
        return False
    stems = await _stems(database, app, set(map(_first_group, places)))
    # Two sessions may share a first group. Under the wrong one, the key matches no command.
    await add_keys(
        database, {index_key(stem, key): place for key, place in places.items() for stem in stems[_first_group(key)]}
    )
    await database.for_each(SQL["remove_damaged"], [(key,) for key in places])
    watcher.warn(
        f"The records of {len(places):,} finished commands, such as {next(iter(places))}, cannot be read. "
        "Their bytes are kept, and `onceward verify` reports them."
    )
    if orphans := [key for key in places if not stems[_first_group(key)]]:
        watcher.warn(
            f"For {len(orphans):,} of them, such as {orphans[0]}, no session is left. Retention removes a session only "
            "when all of its commands are past the dedupe window. A repeat of one would be applied again."
        )
    return True


def _first_group(key: str) -> str:
    return key.partition("-")[0]


async def _stems(database: Exclusive, app: str, groups: Collection[str]) -> defaultdict[str, list[str]]:
    stems: defaultdict[str, list[str]] = defaultdict(list)
    after = b""
    while rows := await database.query(SQL["sessions_after"], after, SESSIONS_PER_READ):
        for session_key, number in rows:
            after = session_key
            if (group := CommandKeys(app, session_key.decode(errors="replace")).prefix) in groups:
                stems[group].append(index_stem(number))
    return stems
