"""Every use of aiokafka's private parts, which is why its minor version is pinned."""

from .check import require_private_names

# Before the other files are imported, since they would fail on a missing name less clearly.
require_private_names()
