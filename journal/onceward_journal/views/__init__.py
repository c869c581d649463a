"""What operators and front ends read. Nothing here writes."""

from . import finished, open_work, throughput
from .partitions import fences, now_ms, outbox_counts, request_counts, requests
from .sessions import events_caused, session, sessions_starting

__all__ = [
    "events_caused",
    "fences",
    "finished",
    "now_ms",
    "open_work",
    "outbox_counts",
    "request_counts",
    "requests",
    "session",
    "sessions_starting",
    "throughput",
]
