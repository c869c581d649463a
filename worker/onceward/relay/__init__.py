"""Brings the records of a source topic to the app's commands topic, where duplicates die as any others do."""

from .relay import relaying

__all__ = ["relaying"]
