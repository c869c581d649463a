"""Sets aside the debts that cannot be read, so that one damaged row stops nothing else."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from onceward_contracts.problem import OncewardError
from onceward_contracts.records import (
    ATTEMPT,
    DOUBT,
    HOLD,
    RETRY,
    TIMER,
    Attempt,
    Debt,
    Hold,
    Timer,
    UnreadableError,
    unpack,
)
from onceward_contracts.rules import writing
from onceward_contracts.wire import decode_command

if TYPE_CHECKING:
    from .lane import Lane

log = logging.getLogger("onceward")

_OPEN_ATTEMPTS = (ATTEMPT, RETRY, DOUBT)
_READERS: dict[str, Callable[[Debt], object]] = {
    **dict.fromkeys(_OPEN_ATTEMPTS, lambda debt: decode_command(unpack(debt.body, Attempt).envelope.raw)),
    HOLD: lambda debt: decode_command(unpack(debt.body, Hold).attempt.envelope.raw),
    TIMER: lambda debt: unpack(debt.body, Timer),
}


def check(lane: "Lane") -> None:
    extensions = lane.tenure.engine.program.debt_readers
    for debt in lane.session.all_debts():
        try:
            if read := _READERS.get(debt.kind) or extensions.get(debt.kind):
                read(debt)
        except (UnreadableError, OncewardError) as error:
            set_aside(lane, debt, error)


def set_aside(lane: "Lane", debt: Debt, error: Exception) -> None:
    session = lane.session
    log.error("Session %r has a damaged %r row in the journal, which is set aside. %s", session.id, debt.kind, error)
    key = (debt.key or _salvaged_key(lane, debt)) if debt.kind in _OPEN_ATTEMPTS else f"{debt.kind}:{debt.key}"
    writing.set_aside(lane.tenure.staging(), session, debt, key)


def _salvaged_key(lane: "Lane", debt: Debt) -> str:
    """A running attempt names its command only in its body. There the id and the key vouch for each other."""
    with suppress(UnreadableError, ValueError):
        _, command_id, key, *_ = unpack(debt.body, list[Any])
        if isinstance(command_id, str) and key == lane.keys.of(command_id):
            return str(key)
    return ""
