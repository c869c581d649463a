"""Runs an app in a test: on the production core, with no broker, and on a clock that the test moves."""

from .harness import Harness

__all__ = ["Harness"]
