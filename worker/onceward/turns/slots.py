"""Limits the turns that one worker runs at once. A session that waits for a slot is only an id in a queue."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from ..core.lane import Lane
from ..core.partition import OwnedPartition

# By how many workers have died under a turn. The more often, the fewer like it run together, so that
# one that kills its process soon takes no other down with it.
_TIER_BY_DEATHS = (0, 0, 1, 2)
SESSIONS_PER_LOAD = 200


def tier_of(deaths: int) -> int:
    return _TIER_BY_DEATHS[min(deaths, len(_TIER_BY_DEATHS) - 1)]


class TurnSlots:
    """`admit(owned, lane)` is called for a session whose wait is over, when it can `take` a slot and stage changes."""

    def __init__(self, size: int, admit: Callable[[OwnedPartition, Lane], None]) -> None:
        self._admit = admit
        self._sizes = (size, max(1, size // 16), 1)
        self._taken = [0] * len(self._sizes)
        self._waiting: list[OrderedDict[tuple[OwnedPartition, str], None]] = [OrderedDict() for _ in self._sizes]
        # Slots kept for sessions that are being loaded, with the tier of each.
        self._kept: dict[OwnedPartition, dict[str, int]] = {}
        self._watched: set[OwnedPartition] = set()

    def _has_room(self, tier: int) -> bool:
        return sum(self._taken) < self._sizes[0] and self._taken[tier] < self._sizes[tier]

    def take(self, owned: OwnedPartition, lane: Lane, tier: int) -> bool:
        """Take a slot, or else a place in the queue."""
        name = lane.session.id
        kept = self._kept.get(owned, {})
        if name in kept:
            self._taken[kept.pop(name)] -= 1
        if self._has_room(tier):
            self._taken[tier] += 1
            return True
        self._waiting[tier][owned, name] = None
        if owned not in self._watched:
            self._watched.add(owned)
            owned.ownership.ended.add_done_callback(lambda _: self._forget(owned))
        self._fill()
        return False

    def give(self, tier: int) -> None:
        self._taken[tier] -= 1
        self._fill()

    def _fill(self) -> None:
        for tier, waiting in reversed(list(enumerate(self._waiting))):
            while waiting and self._has_room(tier):
                (owned, name), _ = waiting.popitem(last=False)
                if owned.ownership.is_open and name not in self._kept.get(owned, ()):
                    if owned not in self._kept:
                        kept = self._kept[owned] = {}
                        owned.ownership.serve(self._call_in(owned, kept)).add_done_callback(
                            partial(self._called, owned)
                        )
                    self._kept[owned][name] = tier
                    self._taken[tier] += 1

    async def _call_in(self, owned: OwnedPartition, kept: dict[str, int]) -> None:
        await owned.ownership.until_valid()
        await owned.ownership.changed.until(owned.writer.outbox.has_room)
        names = list(kept)[:SESSIONS_PER_LOAD]
        for name, lane in zip(names, await owned.cache.load(names), strict=True):
            if lane.in_own_transaction:
                lane.wake()
            else:
                self._admit(owned, lane)
            # It may have nothing left to run.
            if name in kept:
                self._taken[kept.pop(name)] -= 1

    def _called(self, owned: OwnedPartition, _task: object) -> None:
        """Those that came too late for that load go back to the head of the queue."""
        for name, tier in reversed(self._kept.pop(owned).items()):
            self._taken[tier] -= 1
            self._waiting[tier][owned, name] = None
            self._waiting[tier].move_to_end((owned, name), last=False)
        self._fill()

    def _forget(self, owned: OwnedPartition) -> None:
        self._watched.discard(owned)
        for waiting in self._waiting:
            for place in [place for place in waiting if place[0] is owned]:
                del waiting[place]
