"""How eagerly a process fetches and publishes, by how much work it has in hand."""

from collections.abc import Mapping

from ..runtime.signals import within
from ..runtime.slots import Slots
from .partition import OwnedPartition
from .partition.intake import RECORDS_PER_RUN
from .throttle import Limits
from .writer import Committer

# Retries alone can keep every slot busy, and new commands must still get their turn.
FETCH_DELAY_SECONDS_MAX = 0.1
LONG_QUEUE = 64
# Each partition costs a publish the same however few its messages, so under load they are let gather.
BUSY_MESSAGES = 64
LINGER_SECONDS = 0.01
SATURATED_MESSAGES = 4
SATURATED_LINGER_SECONDS = 0.03


class Pacing:
    def __init__(
        self, partitions: Mapping[int, OwnedPartition], limits: Limits, ahead: Slots, committer: Committer
    ) -> None:
        self._partitions = partitions
        self._limits = limits
        self._ahead = ahead
        self._committer = committer

    async def until_records_are_wanted(self) -> None:
        """Wait while commands that were decoded now would only queue behind others, and leave the CPU's cache."""
        if self._calls_queue_for_commits():
            await within(
                FETCH_DELAY_SECONDS_MAX, self._committer.moved.until(lambda: not self._calls_queue_for_commits())
            )
        await self._ahead.until_free(RECORDS_PER_RUN)

    def _calls_queue_for_commits(self) -> bool:
        """If it is slow handlers that hold the slots, other kinds must still be fetched."""
        outside = self._limits.outside
        return outside.waiting() > LONG_QUEUE and self._committer.waiting() > outside.size // 2

    def linger_seconds(self, published: int) -> float:
        """How long to let messages gather, after publishing so many."""
        is_saturated = (
            self._ahead.waiting() or self._calls_queue_for_commits() or self._limits.connections.waiting() > LONG_QUEUE
        )
        if is_saturated and published >= SATURATED_MESSAGES:
            return SATURATED_LINGER_SECONDS
        if published >= BUSY_MESSAGES or not all(owned.intake.has_room() for owned in self._partitions.values()):
            return LINGER_SECONDS
        return 0
