"""The five built-in kinds: turns that run beside their session's lane, and gates at which they wait."""

from .declarations import Gate, GateHandler, Script, TurnCode
from .errors import TurnOverError
from .kinds import install
from .turn import Turn

__all__ = ["Gate", "GateHandler", "Script", "Turn", "TurnCode", "TurnOverError", "install"]
