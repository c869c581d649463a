"""Sets aside the pending items that cannot be read, so that one damaged row stops nothing else."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from onceward_contracts.problem import OncewardError
from onceward_contracts.records import (
    ATTEMPT,
    DOUBT,
    HOLD,
    RETRY,
    TIMER,
    Attempt,
    Hold,
    Pending,
    Timer,
    UnreadableError,
    unpack,
)
from onceward_contracts.wire import decode_command

from ..lane import Lane

log = logging.getLogger("onceward")

# Reads an item, and raises if it is damaged.
Reader = Callable[[Pending], object]

_OPEN_ATTEMPTS = (ATTEMPT, RETRY, DOUBT)
_READERS: dict[str, Reader] = {
    **dict.fromkeys(_OPEN_ATTEMPTS, lambda item: decode_command(unpack(item.body, Attempt).envelope.raw)),
    HOLD: lambda item: decode_command(unpack(item.body, Hold).attempt.envelope.raw),
    TIMER: lambda item: unpack(item.body, Timer),
}


def check(lane: Lane, extensions: Mapping[str, Reader]) -> None:
    for item in lane.session.all_pending():
        try:
            if read := _READERS.get(item.kind) or extensions.get(item.kind):
                read(item)
        except (UnreadableError, OncewardError) as error:
            set_aside(lane, item, error)


def set_aside(lane: Lane, item: Pending, error: Exception) -> None:
    session = lane.session
    log.error("Session %r has a damaged %r row in the journal, which is set aside. %s", session.id, item.kind, error)
    key = (item.key or _salvaged_key(lane, item)) if item.kind in _OPEN_ATTEMPTS else f"{item.kind}:{item.key}"
    lane.writer.staging().set_aside(session, item, key)


def _salvaged_key(lane: Lane, item: Pending) -> str:
    """A running attempt names its command only in its body. There the id and the key vouch for each other."""
    with suppress(UnreadableError, ValueError):
        _, command_id, key, *_ = unpack(item.body, list[Any])
        if isinstance(command_id, str) and key == lane.keys.of(command_id):
            return str(key)
    return ""
