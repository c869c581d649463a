"""Staging, group commit and the outbox."""

from .committer import Committer
from .publisher import Publisher
from .writer import STAGED_BYTES_MAX, Commit, Writer

__all__ = ["STAGED_BYTES_MAX", "Commit", "Committer", "Publisher", "Writer"]
