"""An app's handlers, as the core sees them."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onceward_contracts.answers import stated
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import Envelope, Isolation
from onceward_contracts.rules.modes import Mode
from onceward_contracts.wire import Command

from .invoke import Callee, Raised, call_now

log = logging.getLogger("onceward")

# Turns a command into its handler's argument, or raises why it is rejected.
Read = Callable[[Command, Envelope], Any]

# Past this size, a check written in Python could keep the loop from renewing its leases.
_SLOW_CHECK_BYTES = 8_000


@dataclass(slots=True, eq=False)
class Handler:
    kind: str
    callee: Callee
    mode: Mode
    # `None` passes the payload.
    read: Read | None = None
    reads_slowly: bool = False
    reconcile: Callee | None = None
    on_settled: Callee | None = None
    retries: int = 0
    timeout: float = 60
    holds_on_doubt: bool = True
    concurrency: int | None = None
    rate: float | None = None
    pause_after: int | None = None
    isolation: Isolation | None = None
    # It goes ahead of a parked tail.
    urgent: bool = False
    # It is an extension's, and reaches its lane through `ctx`.
    uses_lane: bool = False

    @property
    def may_be_plain(self) -> bool:
        """Nothing comes before or after it but its command's own commit."""
        return not (self.mode.calls_out or self.callee.in_thread or self.on_settled or self.uses_lane)

    def is_slow_to_read(self, envelope: Envelope) -> bool:
        return self.reads_slowly and len(envelope.raw or b"") > _SLOW_CHECK_BYTES

    async def argument(self, command: Command, envelope: Envelope) -> Any:
        if self.is_slow_to_read(envelope):
            return await asyncio.to_thread(self.read_now, command, envelope)
        return self.read_now(command, envelope)

    def read_now(self, command: Command, envelope: Envelope) -> Any:
        value = command.payload if self.read is None else call_now(self.read, command, envelope)
        if type(value) is not Raised:
            return value
        error = value.take()
        if isinstance(error, OncewardError) and stated(error):
            raise error
        log.error("The check of a %r payload failed.", self.kind, exc_info=error)
        raise ValidatorFailedError(self.kind, type(error).__name__) from error


@dataclass(eq=False)
class ValidatorFailedError(OncewardError):
    code = "VALIDATOR_FAILED"
    command_kind: str
    exception: str

    def prose(self) -> str:
        return f"The app's own check of the {self.command_kind!r} payload raised {self.exception}."
