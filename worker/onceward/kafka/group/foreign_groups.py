"""Looks at somebody else's consumer group, without joining it."""

import tenacity
from aiokafka import errors

from ...errors import BrokerUnavailableError
from ..adapter.groups import assigned_topics
from ..connection import Connection
from ..topics import admin


# A coordinator that is still loading, or has just moved, says so with an error.
@tenacity.retry(
    retry=tenacity.retry_if_exception_type(BrokerUnavailableError),
    stop=tenacity.stop_after_delay(15),
    wait=tenacity.wait_fixed(0.5),
    reraise=True,
)
async def standing(connection: Connection, group: str, topic: str) -> tuple[dict[int, int], bool]:
    """The group's offsets on the topic, and whether a member is reading it now."""
    async with admin(connection) as client:
        (response,) = await client.describe_consumer_groups([group])
        committed = await client.list_consumer_group_offsets(group)
        code, _, _, protocol, _, members, *_ = response.groups[0]
        if code not in (errors.NoError.errno, errors.GroupIdNotFound.errno):
            raise errors.for_code(code)(group)
    # During a rebalance a member has no assignment to show, and may be about to read anything.
    is_reading = protocol == "consumer" and any(
        not member[4] or topic in assigned_topics(member[4]) for member in members
    )
    offsets = {place.partition: at.offset for place, at in committed.items() if place.topic == topic and at.offset >= 0}
    return offsets, is_reading
