"""What aiokafka does not offer about consumer groups."""

import time
from typing import Any

from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment

_CLOCK_ORIGIN = 1_700_000_000


def own_assignor() -> type:
    """aiokafka keeps a sticky assignor's memory on its class, and never tells it the generation."""

    class Assignor(StickyPartitionAssignor):  # type: ignore[misc]
        @classmethod
        def on_assignment(cls, assignment: Any) -> None:
            super().on_assignment(assignment)
            # The time serves as well: of two claims to a partition, the later one wins.
            cls.generation = int(time.time()) - _CLOCK_ORIGIN

    return Assignor


async def committed_offsets(consumer: Any, places: list[Any]) -> dict[int, int]:
    """By partition, in one request, where the group has one."""
    offsets = await consumer._coordinator.fetch_committed_offsets(places)
    return {place.partition: at.offset for place, at in offsets.items() if at.offset >= 0}


def assigned_topics(assignment: bytes) -> list[str]:
    return [topic for topic, _ in ConsumerProtocolMemberAssignment.decode(assignment).assignment]
