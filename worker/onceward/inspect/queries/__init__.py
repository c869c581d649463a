"""The questions that the command line, the console and the reader ask of a journal. None of them writes."""

from .finished import commands, search, timeline
from .partitions import overview, throughput
from .results import (
    Bucket,
    CommandView,
    Fence,
    Found,
    Held,
    Moment,
    OpenGate,
    Overview,
    PartitionView,
    SessionView,
    Timeline,
)
from .sessions import command, doubts, gates, held, session, state

__all__ = [
    "Bucket",
    "CommandView",
    "Fence",
    "Found",
    "Held",
    "Moment",
    "OpenGate",
    "Overview",
    "PartitionView",
    "SessionView",
    "Timeline",
    "command",
    "commands",
    "doubts",
    "gates",
    "held",
    "overview",
    "search",
    "session",
    "state",
    "throughput",
    "timeline",
]
