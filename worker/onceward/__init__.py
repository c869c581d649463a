"""A Kafka worker that applies each command at most once, and says what became of it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onceward_contracts.invocation import Applied, Failure, FailureKind, NoOp, NotApplied, Refuse, Retry
    from onceward_contracts.members import GateResponse, Principal
    from onceward_contracts.problem import OncewardError
    from onceward_contracts.wire import Answer, Event

    from .api.context import Context
    from .api.source import SourceRecord
    from .app import App
    from .client.client import Client
    from .client.reader import CommandView, OpenGate, Reader
    from .errors import (
        CallError,
        NotAppliedError,
        OutcomeUnknownError,
        RefusedError,
        RejectedError,
        StillPendingError,
    )
    from .settings import Settings
    from .turns import Gate, Turn

__all__ = [
    "Answer",
    "App",
    "Applied",
    "CallError",
    "Client",
    "CommandView",
    "Context",
    "Event",
    "Failure",
    "FailureKind",
    "Gate",
    "GateResponse",
    "NoOp",
    "NotApplied",
    "NotAppliedError",
    "OncewardError",
    "OpenGate",
    "OutcomeUnknownError",
    "Principal",
    "Reader",
    "Refuse",
    "RefusedError",
    "RejectedError",
    "Retry",
    "Settings",
    "SourceRecord",
    "StillPendingError",
    "Turn",
]

# Lightest first. A name loads only the modules up to its own, so `onceward --help` needs no Kafka library.
_MODULES = (
    "onceward_contracts.invocation",
    "onceward_contracts.wire",
    "onceward.errors",
    "onceward.api.context",
    "onceward.api.source",
    "onceward.settings",
    "onceward.client.reader",
    "onceward.app",
    "onceward.client.client",
    "onceward.turns",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'onceward' has no attribute {name!r}")
        found = next(module for module in map(import_module, _MODULES) if hasattr(module, name))
        return globals().setdefault(name, getattr(found, name))
