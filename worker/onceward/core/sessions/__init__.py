"""Sessions in memory: how they are loaded, kept and dropped, and the tasks that work on their lanes."""

from .cache import SessionCache
from .loader import Loader
from .runner import Runner

__all__ = ["Loader", "Runner", "SessionCache"]
