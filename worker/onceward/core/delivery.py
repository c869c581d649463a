"""A command on its way through a lane."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from onceward_contracts.records import Envelope
from onceward_contracts.wire import Command

from .ports import Fate, Span


class Cell(Struct, gc=False):
    """The journal's row for a command, staged or read, shared by all of its deliveries in memory.

    A cell is made before its row is looked up, and lasts until its last delivery has committed. So a
    delivery either shares the cell that a staged row is put in, or looks after that row has landed.
    """

    row: Sequence[Any] | None = None
    holders: int = 0


class Delivery(Struct, gc=False):
    envelope: Envelope
    command: Command
    key: str
    cell: Cell
    # Its offset on this partition, if it was fetched from it.
    offset: int = -1
    cost: int = 0
    parked_as: str | None = None
    span: Span | None = None
    # For a direct call: the delivery's fate, and whether it was a duplicate.
    reply: "asyncio.Future[tuple[Fate, bool]] | None" = None
    # What else a direct caller is told, and the journal does not keep.
    raised: BaseException | None = None
    stopped_turn: bool = False
