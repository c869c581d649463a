"""One owned partition: its intake, its due work and its retention."""

from .owned import OwnedPartition, Shared

__all__ = ["OwnedPartition", "Shared"]
