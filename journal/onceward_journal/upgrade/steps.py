"""The order of an upgrade.

Each step is one transaction that excludes all others, and reads from the journal how far the last one came. So a
process may die at any point, and several may take turns. The first step changes the tables, which shuts out the old
release. The last drops format 1's, and until then this release does not use the journal either.
"""

import asyncio
from uuid import uuid4

from ..driver import Driver, Exclusive
from ..errors import JournalBusyError, JournalError
from ..statements import migrations, statements
from . import commands, damaged, outbox
from .sql import SQL, in_dialect
from .watcher import Watcher

FORMAT = len(migrations("sqlite"))
POLL_SECONDS = 0.5
# Workers that start together keep each other waiting for a moment, which is not worth a word.
_QUIET_TRIES = 3
_META = statements("store")["meta"]


async def format_of(database: Driver | Exclusive) -> int:
    """Zero if there is no journal. One that is half upgraded still counts as format 1."""
    version = await database.version()
    return 1 if version == 2 and await database.has_table("upgrade_1") else version


async def prepare(driver: Driver, app: str, may_change: bool, watcher: Watcher) -> str:
    """Returns the journal's id, once it has this release's format."""
    found = await format_of(driver)
    _check_not_newer(driver.address, found)
    if found:
        await _journal_id(driver, driver.address, app)
    if found < FORMAT:
        if not may_change:
            raise JournalError(driver.address, await _what_to_do(driver, app))
        if found:
            watcher.say(f"The journal at {driver.address} needs an upgrade from format {found}.")
        await _Upgrade(driver, app, watcher).run()
        if found:
            watcher.say("The upgrade is finished.")
    return await _journal_id(driver, driver.address, app)


def _check_not_newer(address: str, version: int) -> None:
    if version > FORMAT:
        raise JournalError(
            address, f"its format is {version}, from a newer release; this one knows up to {FORMAT}. Upgrade Onceward."
        )


async def _journal_id(database: Driver | Exclusive, address: str, app: str) -> str:
    ((owner, journal_id),) = await database.query(_META)
    if owner != app:
        raise JournalError(address, f"it belongs to {owner!r}. Give {app!r} a file of its own.")
    return str(journal_id)


async def _what_to_do(driver: Driver, app: str) -> str:
    version = await driver.version()
    if version == 0:
        return f"the journal of {app!r} does not exist there. `onceward run` or `migrate` prepares it."
    if version == 1:
        return (
            f"the journal of {app!r} has format 1, from an older release. Use that release for now, or upgrade: "
            f"stop its workers, take a backup, and run `onceward migrate {app}`."
        )
    return (
        f"the upgrade of the journal of {app!r} is not finished. "
        f"Wait for it, or carry it on with `onceward migrate {app}`."
    )


class _Upgrade:
    def __init__(self, driver: Driver, app: str, watcher: Watcher) -> None:
        self._driver = driver
        self._app = app
        self._watcher = watcher
        self._has_named_holders = False

    async def run(self) -> None:
        busy_tries = 0
        while True:
            try:
                # Looking without a lock leaves workers that still run undisturbed.
                await self._wait_for_leases()
                async with self._driver.exclusively() as database:
                    if await self._step(database):
                        return
                busy_tries = 0
            except JournalBusyError:
                busy_tries += 1
                if busy_tries == _QUIET_TRIES:
                    self._watcher.say("Waiting for a lock that another process holds, such as an upgrade or a backup.")
                await asyncio.sleep(POLL_SECONDS)

    async def _wait_for_leases(self) -> None:
        while await self._driver.version() == 1 and (holders := await self._live_holders()):
            if not self._has_named_holders:
                self._has_named_holders = True
                self._watcher.say(
                    f"Waiting until the old release's leases have lapsed. Stop its workers: {', '.join(holders)}."
                )
            await asyncio.sleep(POLL_SECONDS)

    async def _live_holders(self) -> list[str]:
        try:
            return [holder for (holder,) in await self._driver.query(SQL["live_holders"])]
        except JournalError:
            # Another process may be changing the tables. The step looks again, and meets any lasting fault itself.
            return []

    async def _step(self, database: Exclusive) -> bool:
        """Returns whether the journal is ready."""
        version = await database.version()
        _check_not_newer(self._driver.address, version)
        if version == 0:
            await database.apply(1)
            await database.query(SQL["create_meta"], self._app, str(uuid4()))
            await database.apply(2)
            await database.script(SQL["finish"])
        await _journal_id(database, self._driver.address, self._app)
        if version == 1:
            await _change_tables(database)
            return False
        if await format_of(database) == 1:
            if await self._copy_some(database):
                return False
            await database.script(in_dialect(database, "prepare_to_serve"))
            await database.script(SQL["finish"])
        for later in range(max(version, 2) + 1, FORMAT + 1):
            await database.apply(later)
        return True

    async def _copy_some(self, database: Exclusive) -> bool:
        """False if nothing was left to copy."""
        await database.script(in_dialect(database, "prepare_to_copy"))
        return (
            await commands.copy_some(database, self._app, self._watcher)
            or await damaged.index_some(database, self._app, self._watcher)
            or await outbox.move_some(database, self._watcher)
        )


async def _change_tables(database: Exclusive) -> None:
    """Does nothing if a lease was taken or renewed since the last look. Under the lock, none can be."""
    await database.script(in_dialect(database, "lock_leases"))
    if not await database.query(SQL["live_holders"]):
        await database.apply(2)
        await database.query(SQL["begin"])
