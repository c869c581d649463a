"""A limit on how much runs at once."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Slots:
    """A semaphore that is fair, costs no await while free, can be taken whole, and can be waited for with no task."""

    __slots__ = ("_is_granting", "_queue", "free", "size")

    def __init__(self, size: int) -> None:
        self.size = self.free = size
        self._queue: deque[tuple[int, asyncio.Future[None] | Callable[[], None]]] = deque()
        self._is_granting = False

    def is_free(self) -> bool:
        return self.free > 0 and not self._queue

    def waiting(self) -> int:
        return len(self._queue)

    def try_take(self) -> bool:
        if self.free > 0 and not self._queue:
            self.free -= 1
            return True
        return False

    def take_then(self, granted: Callable[[], None]) -> None:
        """Call back as soon as a slot is taken, which may be now. The callback answers for giving it back."""
        if self._queue or self.free < 1:
            self._queue.append((1, granted))
        else:
            self.free -= 1
            granted()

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

    async def until_free(self, count: int) -> None:
        await self.take(count)
        self.give(count)

    @contextmanager
    def one_more(self) -> Iterator[None]:
        """For a holder that is about to give its slot back, and lets the next one get ready meanwhile."""
        self.give()
        try:
            yield
        finally:
            self.free -= 1

    def give(self, count: int = 1) -> None:
        self.free += count
        # Callbacks may give their slots straight back, which must not recurse.
        if self._queue and not self._is_granting:
            self._is_granting = True
            try:
                self._grant()
            finally:
                self._is_granting = False

    def _grant(self) -> None:
        queue = self._queue
        while queue:
            wanted, granted = queue[0]
            if wanted > self.free:
                if callable(granted) or not granted.cancelled():
                    return
                queue.popleft()
            elif callable(granted):
                queue.popleft()
                self.free -= wanted
                granted()
            else:
                queue.popleft()
                if not granted.cancelled():
                    self.free -= wanted
                    granted.set_result(None)
