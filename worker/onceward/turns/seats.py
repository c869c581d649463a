"""Limits the turns that one worker runs at once. A session that waits for a seat is only an id in a queue."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from ..core.lane import Lane
from ..core.tenure import Tenure

# By how many workers have died under a turn. The more often, the fewer like it run together, so that
# one that kills its process soon takes no other down with it.
_TIER_BY_DEATHS = (0, 0, 1, 2)
SESSIONS_PER_LOAD = 200


def tier_of(deaths: int) -> int:
    return _TIER_BY_DEATHS[min(deaths, len(_TIER_BY_DEATHS) - 1)]


class Seats:
    """`seated(lane)` is called for a session whose wait is over, when it can `take` a seat and stage changes."""

    def __init__(self, size: int, seated: Callable[[Lane], None]) -> None:
        self._seated = seated
        self._sizes = (size, max(1, size // 16), 1)
        self._taken = [0] * len(self._sizes)
        self._waiting: list[OrderedDict[tuple[Tenure, str], None]] = [OrderedDict() for _ in self._sizes]
        # Seats kept for sessions that are being loaded, with the tier of each.
        self._kept: dict[Tenure, dict[str, int]] = {}
        self._watched: set[Tenure] = set()

    def _has_room(self, tier: int) -> bool:
        return sum(self._taken) < self._sizes[0] and self._taken[tier] < self._sizes[tier]

    def take(self, lane: Lane, tier: int) -> bool:
        """Take a seat, or else a place in the queue."""
        tenure, name = lane.tenure, lane.session.id
        kept = self._kept.get(tenure, {})
        if name in kept:
            self._taken[kept.pop(name)] -= 1
        if self._has_room(tier):
            self._taken[tier] += 1
            return True
        self._waiting[tier][tenure, name] = None
        if tenure not in self._watched:
            self._watched.add(tenure)
            tenure.ended.add_done_callback(lambda _: self._forget(tenure))
        self._fill()
        return False

    def give(self, tier: int) -> None:
        self._taken[tier] -= 1
        self._fill()

    def _fill(self) -> None:
        for tier, waiting in reversed(list(enumerate(self._waiting))):
            while waiting and self._has_room(tier):
                (tenure, name), _ = waiting.popitem(last=False)
                if tenure.open and name not in self._kept.get(tenure, ()):
                    if tenure not in self._kept:
                        kept = self._kept[tenure] = {}
                        tenure.serve(self._call_in(tenure, kept)).add_done_callback(partial(self._called, tenure))
                    self._kept[tenure][name] = tier
                    self._taken[tier] += 1

    async def _call_in(self, tenure: Tenure, kept: dict[str, int]) -> None:
        await tenure.until_valid()
        await tenure.changed.until(tenure.outbox.has_room)
        names = list(kept)[:SESSIONS_PER_LOAD]
        await tenure.residents.load((), names)
        for name in names:
            lane = tenure.residents.lanes[name]
            if lane.committing_apart:
                lane.wake()
            else:
                self._seated(lane)
            # It may have nothing left to run.
            if name in kept:
                self._taken[kept.pop(name)] -= 1

    def _called(self, tenure: Tenure, _task: object) -> None:
        """Those that came too late for that load go back to the head of the queue."""
        for name, tier in reversed(self._kept.pop(tenure).items()):
            self._taken[tier] -= 1
            self._waiting[tier][tenure, name] = None
            self._waiting[tier].move_to_end((tenure, name), last=False)
        self._fill()

    def _forget(self, tenure: Tenure) -> None:
        self._watched.discard(tenure)
        for waiting in self._waiting:
            for place in [place for place in waiting if place[0] is tenure]:
                del waiting[place]
