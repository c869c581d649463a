"""The sessions and command rows that a tenure has in memory, and how they come and go."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from onceward_contracts.wire import CommandKeys

from .delivery import Cell, Delivery
from .lane import Lane

if TYPE_CHECKING:
    from .tenure import Tenure

LANE_BYTES = 2000
DEBT_BYTES = 300
IDLE_SECONDS = 30


class Residents:
    def __init__(self, tenure: "Tenure") -> None:
        self._tenure = tenure
        self.lanes: dict[str, Lane] = {}
        self.cells: dict[str, Cell] = {}
        # Tasks that run in or beside a lane.
        self.busy = 0
        # One load at a time, and no eviction during it: so a cell that exists is filled, or is ours to fill.
        self.lock = asyncio.Lock()
        self._size = 0

    def hold(self, key: str) -> Cell:
        """The cell of a command that is known to be open, and so needs no look-up."""
        cell = self.cells.setdefault(key, Cell())
        cell.holders += 1
        return cell

    def release(self, keys: Iterable[str]) -> None:
        cells = self.cells
        for key in keys:
            cell = cells.pop(key)
            if cell.holders > 1:
                cell.holders -= 1
                cells[key] = cell

    async def load(self, deliveries: Sequence[Delivery], session_ids: Iterable[str] = ()) -> None:
        """Give each delivery its key and its cell, and bring in its session and those named.

        The lanes are sure to be there only until the caller next awaits.
        """
        async with self.lock:
            self._trim_if_full()
            app, lanes, cells = self._tenure.engine.program.name, self.lanes, self.cells
            absent = {name: CommandKeys(app, name) for name in session_ids if name not in lanes}
            unread = []
            for delivery in deliveries:
                command = delivery.command
                name = command.session_id
                if lane := lanes.get(name):
                    keys = lane.keys
                else:
                    keys = absent.get(name) or absent.setdefault(name, CommandKeys(app, name))
                key = delivery.key = keys.of(command.command_id)
                cell = cells.setdefault(key, delivery.cell)
                if cell is delivery.cell:
                    unread.append(key)
                else:
                    delivery.cell = cell
                cell.holders += 1
            while unread or absent:
                await self._read(unread, absent)
                unread = []

    async def _read(self, keys: Sequence[str], absent: dict[str, CommandKeys]) -> None:
        tenure = self._tenure
        claims = [(name, tenure.partition, tenure.epoch) for name in absent]
        rows, sessions = await tenure.engine.loader.load(keys, claims)
        for key in rows.keys() & keys if rows else ():
            self.cells[key].row = rows[key]
        for name in [name for name in absent if name in sessions]:
            lane = self.lanes[name] = Lane(tenure, sessions[name], absent.pop(name))
            self._size += _size(lane)
        if absent:
            # The lease is gone, which the next commit or renewal will show, or retention has just been here.
            await asyncio.sleep(0.1)

    async def lane(self, session_id: str) -> Lane:
        await self.load((), [session_id])
        return self.lanes[session_id]

    def _share(self) -> int:
        engine = self._tenure.engine
        return engine.tuning.cache_bytes_max // max(1, len(engine.tenures))

    def _trim_if_full(self) -> None:
        if self._size > self._share():
            self._trim(0)

    def tidy(self) -> None:
        """Drop the sessions that have been idle for long, and count again what the rest have grown to."""
        if not self.lock.locked():
            self._trim(self._tenure.engine.clock.monotonic() - IDLE_SECONDS)

    def _trim(self, idle_before: float) -> None:
        sizes = {lane: _size(lane) for lane in self.lanes.values()}
        total = sum(sizes.values())
        target = self._share() // 2 if total > self._share() else total
        for lane, size in sizes.items():
            unwanted = total > target or lane.used_at < idle_before
            if unwanted and self.drop_if_idle(lane.session.id):
                total -= size
        # What could not go is not counted, or every load would walk it again.
        self._size = min(total, max(target, self._share() // 2))

    def evict(self, lane: Lane) -> None:
        """Drop a session now, if nothing needs it: for one that is expected to sleep for long."""
        lane.used_at = float("-inf")
        if not self.lock.locked():
            self.drop_if_idle(lane.session.id)

    def drop_if_idle(self, session_id: str) -> bool:
        """Whether the session is now out of memory. No load may be under way."""
        lane = self.lanes.get(session_id)
        if lane is not None and lane.is_idle() and not self._tenure.is_unwritten(lane.session.key):
            del self.lanes[session_id]
        return session_id not in self.lanes

    def stop_waiting(self) -> None:
        for lane in self.lanes.values():
            if lane.waiting and lane.task is not None:
                lane.task.cancel()

    def cancel(self) -> None:
        invoker = self._tenure.engine.invoker
        for lane in self.lanes.values():
            for task in lane.beside:
                task.cancel()
            # A thread keeps its lane, and with it its slot, until it has really returned.
            if lane.task is not None and not invoker.is_in_thread(lane):
                lane.task.cancel()


def _size(lane: Lane) -> int:
    session = lane.session
    debts = sum(DEBT_BYTES + len(debt.body) for debt in session.all_debts()) if session.debts else 0
    return LANE_BYTES + len(session.state) + debts
