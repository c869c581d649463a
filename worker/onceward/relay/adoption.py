"""The first start on a source topic: from `--start-from` to start offsets in the journal."""

import logging
from contextlib import suppress
from datetime import UTC, datetime

from onceward_contracts.problem import quote
from onceward_journal import Journal, start_offsets

from ..errors import SetupError
from ..kafka.connection import Connection
from ..kafka.follow.reader import Reader
from ..kafka.group import foreign_groups
from ..settings import flag

log = logging.getLogger("onceward")

_FORMS = "earliest, latest, a time with its zone such as 2031-03-09T07:05:00Z, or group:NAME"
_GROUP = "group:"


def parse_start(text: str) -> str | datetime:
    text = text.strip()
    if text in ("earliest", "latest") or (text.startswith(_GROUP) and text != _GROUP):
        return text
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text.upper())).tzinfo is not None:
            return time
    raise SetupError(f"{flag('start_from')} must be {_FORMS}, not {quote(text)}.")


async def adopt(journal: Journal, connection: Connection, reader: Reader, start_from: str | None) -> dict[int, int]:
    """The topic's start offsets, stored now if it has none. A partition without one came later, and is read whole."""
    topic = reader.topic
    start = None if start_from is None else parse_start(start_from)
    if standing := await start_offsets.read(journal, topic):
        if start is not None:
            log.info("The journal already says where %s starts, so --start-from is not used.", topic)
        return standing
    try:
        wanted = await _offsets_at(start, connection, reader)
    except SetupError:
        # Another worker may have adopted the topic meanwhile, while it was still empty.
        if standing := await start_offsets.read(journal, topic):
            return standing
        raise
    standing = await start_offsets.store(journal, topic, wanted)
    log.info("%s is adopted from these offsets on: %s.", topic, standing)
    return standing


async def _offsets_at(start: str | datetime | None, connection: Connection, reader: Reader) -> dict[int, int]:
    partitions = await reader.partitions()
    firsts = await reader.first_offsets(partitions)
    ends = await reader.end_offsets(partitions)
    if start is None:
        if backlog := sum(ends.values()) - sum(firsts.values()):
            raise SetupError(
                f"The topic {reader.topic} already holds about {backlog:,} records, which may have been acted on "
                f"before. Say where to begin with {flag('start_from')}: {_FORMS}."
            )
        return firsts
    if isinstance(start, datetime):
        if start > datetime.now(UTC):
            raise SetupError(f"{flag('start_from')} is {start.isoformat()}, which has not come yet.")
        # The ends were read first, so a record that arrives in between is read either way.
        found = await reader.first_since(partitions, max(0, int(start.timestamp() * 1000)))
        return ends | {partition: offset for partition, (offset, _) in found.items()}
    if start.startswith(_GROUP):
        return await _where_group_stopped(start.removeprefix(_GROUP), connection, reader.topic, firsts, ends)
    return firsts if start == "earliest" else ends


async def _where_group_stopped(
    group: str, connection: Connection, topic: str, firsts: dict[int, int], ends: dict[int, int]
) -> dict[int, int]:
    offsets, is_reading = await foreign_groups.standing(connection, group, topic)
    subject = f"The group {quote(group)}"
    if is_reading:
        raise SetupError(f"{subject} is still reading {topic}, so both would act on its next records. Stop it first.")
    if not offsets:
        raise SetupError(f"{subject} has no offsets on {topic}. Check its name, or start from a time.")
    for partition, end in ends.items():
        if partition not in offsets and end > firsts[partition]:
            fault = "no offset on"
        elif offsets.get(partition, 0) > end:
            fault = "an offset beyond the end of"
        else:
            continue
        raise SetupError(f"{subject} has {fault} partition {partition} of {topic}. Set one, or start from a time.")
    return firsts | offsets
