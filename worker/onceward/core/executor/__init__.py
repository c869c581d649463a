"""Carries out what the rules decide. Everything here runs in a session's lane."""

from .executor import Collector, Executor, Extension
from .settler import Settler

__all__ = ["Collector", "Executor", "Extension", "Settler"]
