"""The sessions that one owned partition has in memory, and how they come and go."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from onceward_contracts.blocks import Stored
from onceward_contracts.session import Session, index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal.driver import Wanted

from ..delivery import DedupeEntries, Delivery
from ..lane import Lane
from ..ports import Ports
from ..writer import Writer
from .loader import Loader

LANE_BYTES = 2000
ITEM_BYTES = 300
IDLE_SECONDS = 30

_command_of, _keys_of, _stem_of = attrgetter("command"), attrgetter("keys"), attrgetter("session.stem")
_session_id_of, _command_id_of = attrgetter("session_id"), attrgetter("command_id")


class SessionCache:
    """A session stays while anything is queued, running or unwritten for it. Loading blocks on the journal."""

    def __init__(
        self,
        ports: Ports,
        writer: Writer,
        entries: DedupeEntries,
        sessions: Loader[Wanted, Session],
        records: Loader[str, Stored],
        schedule: Callable[[Lane], None],
        share: Callable[[], int],
    ) -> None:
        self._ports = ports
        self._writer = writer
        self._entries = entries
        self._sessions = sessions
        self._records = records
        self._schedule = schedule
        self._share = share
        self.lanes: dict[str, Lane] = {}
        # One load at a time, and no eviction during it: so a dedupe entry that exists is filled, or is ours to fill.
        self.lock = asyncio.Lock()
        self._size = 0

    async def load(self, session_ids: Sequence[str]) -> list[Lane]:
        """The lane of each session. They are sure to be in memory only until the caller next awaits."""
        async with self.lock:
            return await self._lanes_of(session_ids)

    async def lane(self, session_id: str) -> Lane:
        (lane,) = await self.load([session_id])
        return lane

    async def prepare(self, deliveries: Sequence[Delivery]) -> list[Lane]:
        """Like `load`, for a run of deliveries. It also gives each its keys, and looks those up."""
        async with self.lock:
            commands = list(map(_command_of, deliveries))
            lanes = await self._lanes_of(list(map(_session_id_of, commands)))
            keys = CommandKeys.of_each(list(map(_keys_of, lanes)), list(map(_command_id_of, commands)))
            index_keys = list(map(index_key, map(_stem_of, lanes), keys))
            now = self._ports.clock.monotonic()
            for delivery, lane, key, indexed in zip(deliveries, lanes, keys, index_keys, strict=True):
                delivery.key, delivery.index_key, lane.used_at = key, indexed, now
            if unread := self._entries.enter(index_keys):
                found = await self._records.load(unread)
                self._entries.records.update({key: found[key] for key in found.keys() & unread} if found else {})
            return lanes

    async def _lanes_of(self, session_ids: Sequence[str]) -> list[Lane]:
        if self._size > self._share():
            self._trim(0)
        lanes, ownership = self.lanes, self._writer.ownership
        while absent := [name for name in dict.fromkeys(session_ids) if name not in lanes]:
            wanted = [Wanted(name.encode(), ownership.partition, ownership.epoch) for name in absent]
            found = await self._sessions.load(wanted)
            self._add(found[name] for name in absent if name in found)
            if not all(name in found for name in absent):
                if not ownership.takes_writes:
                    raise asyncio.CancelledError
                # The lease is gone, which the next commit or renewal will show, or retention has just been here.
                await asyncio.sleep(0.1)
        return list(map(lanes.__getitem__, session_ids))

    def _add(self, sessions: Iterable[Session]) -> None:
        app, now = self._ports.journal.app, self._ports.clock.monotonic()
        for session in sessions:
            if session.home != self._writer.ownership.partition:
                # Of another partition's session, only its home stays true.
                session = Session(session.id, session.home, session.stem)
            lane = self.lanes[session.id] = Lane(
                session, CommandKeys(app, session.id), self._writer, self._schedule, now
            )
            self._size += _size(lane)

    def tidy(self) -> None:
        """Drop the sessions that have been idle for long, and count again what the rest have grown to."""
        if not self.lock.locked():
            self._trim(self._ports.clock.monotonic() - IDLE_SECONDS)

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
        if lane is not None and lane.is_idle() and not self._writer.is_unwritten(lane.session):
            del self.lanes[session_id]
        return session_id not in self.lanes


def _size(lane: Lane) -> int:
    session = lane.session
    items = sum(ITEM_BYTES + len(item.body) for item in session.all_pending()) if session.pending else 0
    return LANE_BYTES + len(session.state) + items
