"""A limit on how much runs at once."""

import asyncio
from collections import deque


class Slots:
    """A semaphore that is fair, costs no await while free, and can be taken whole."""

    __slots__ = ("_is_granting", "_queue", "free", "size")

    def __init__(self, size: int) -> None:
        self.size = self.free = size
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._is_granting = False

    def is_free(self) -> bool:
        return self.free > 0 and not self._queue

    def try_take(self, out_of_turn: bool = False) -> bool:
        if self.free and (out_of_turn or not self._queue):
            self.free -= 1
            return True
        return False

    async def take(self, count: int = 1) -> None:
        if self.free >= count and not self._queue:
            self.free -= count
            return
        granted = asyncio.get_running_loop().create_future()
        self._queue.append((count, granted))
        try:
            await granted
        except asyncio.CancelledError:
            self.give(0 if granted.cancelled() else count)
            raise

    def give(self, count: int = 1) -> None:
        self.free += count
        # Two turns of the loop later, so that the giver's next command, in its new task, can take the slot again.
        if self._queue and not self._is_granting:
            self._is_granting = True
            loop = self._queue[0][1].get_loop()
            loop.call_soon(loop.call_soon, self._grant)

    def _grant(self) -> None:
        self._is_granting = False
        queue = self._queue
        while queue:
            wanted, granted = queue[0]
            if not granted.cancelled():
                if wanted > self.free:
                    return
                self.free -= wanted
                granted.set_result(None)
            queue.popleft()
