"""What the executor of one partition works with."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..delivery import DedupeEntries
from ..handlers import Handler
from ..invoke import Invoker
from ..ports import Ports
from ..throttle import Limits
from ..writer import Writer


@dataclass(frozen=True, slots=True)
class Parts:
    ports: Ports
    handlers: Mapping[str, Handler]
    limits: Limits
    writer: Writer
    entries: DedupeEntries
    invoker: Invoker
