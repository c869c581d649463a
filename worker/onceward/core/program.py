"""An app as the core sees it: a table of handlers, and one of collectors for its extensions' debts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from onceward_contracts.problem import OncewardError
from onceward_contracts.records import Debt, Envelope
from onceward_contracts.rules.answers import stated
from onceward_contracts.rules.modes import Mode
from onceward_contracts.wire import Command

if TYPE_CHECKING:
    from .lane import Lane

log = logging.getLogger("onceward")

# Runs in the session's lane when a debt of its kind is due. It may be called again for the same debt.
Collector = Callable[["Lane", Debt], Awaitable[None]]
# Turns a command into its handler's argument, or raises why it is rejected.
Read = Callable[[Command, Envelope], Any]

# Past this size, a check written in Python could keep the loop from renewing its leases.
_SLOW_CHECK_BYTES = 8_000


@dataclass(frozen=True, slots=True)
class Callee:
    function: Callable[..., Any]
    in_thread: bool = False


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
    # It goes ahead of a parked tail.
    urgent: bool = False

    async def argument(self, command: Command, envelope: Envelope) -> Any:
        if self.read is None:
            return command.payload
        if self.reads_slowly and len(envelope.raw or b"") > _SLOW_CHECK_BYTES:
            return await asyncio.to_thread(self._checked, self.read, command, envelope)
        return copy_context().run(self._checked, self.read, command, envelope)

    def _checked(self, read: Read, command: Command, envelope: Envelope) -> Any:
        try:
            return read(command, envelope)
        except BaseException as error:
            if isinstance(error, OncewardError) and stated(error):
                raise
            log.error("The check of a %r payload failed.", self.kind, exc_info=error)
            raise ValidatorFailedError(self.kind, type(error).__name__) from error


@dataclass(eq=False)
class ValidatorFailedError(OncewardError):
    code = "VALIDATOR_FAILED"
    command_kind: str
    exception: str

    def prose(self) -> str:
        return f"The app's own check of the {self.command_kind!r} payload raised {self.exception}."


@dataclass(slots=True)
class Program:
    name: str
    handlers: dict[str, Handler] = field(default_factory=dict)
    collectors: dict[str, Collector] = field(default_factory=dict)
    # By kind, what reads an extension's debt, and raises if that is damaged.
    debt_readers: dict[str, Callable[[Debt], object]] = field(default_factory=dict)
