"""A session as its lease holder sees it, and what an app's code does to it."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

from .records import Message, Pending, Prefix

_NOTHING: Mapping[str, Pending] = MappingProxyType({})


def index_stem(session_number: int) -> str:
    """How the index keys of a session's commands begin. Sessions are numbered in order of birth."""
    return f"{session_number >> 16:08x}-{session_number & 0xFFFF:04x}-"


def index_key(stem: str, key: str) -> str:
    """Where the journal's index has the command of this key: a UUID made of the stem and the key's end."""
    return stem + key[14:]


class Session:
    """The journal's rows for one session, with all that has been staged on top."""

    __slots__ = ("holds", "home", "id", "key", "pending", "prefix", "sequence", "state", "stem", "timers_set")

    def __init__(self, session_id: str, home: int, stem: str = "", sequence: int = 0, state: bytes = b"") -> None:
        self.id = session_id
        self.key = session_id.encode()
        self.home = home
        self.stem = stem
        self.sequence = sequence
        self.state = state
        self.pending: dict[str, dict[str, Pending]] = {}
        self.holds = 0
        # The running attempt's, until it ends or becomes a pending item.
        self.prefix: Prefix | None = None
        # Since it was loaded. It orders the timers that are set at one place in the sequence.
        self.timers_set = 0

    def pending_of(self, kind: str) -> Mapping[str, Pending]:
        return self.pending.get(kind, _NOTHING)

    def all_pending(self) -> list[Pending]:
        return [item for of_kind in self.pending.values() for item in of_kind.values()]

    def add(self, item: Pending) -> None:
        of_kind = self.pending.setdefault(item.kind, {})
        replaced = of_kind.get(item.key)
        self.holds += item.holds - (replaced is not None and replaced.holds)
        of_kind[item.key] = item

    def remove(self, kind: str, key: str) -> bool:
        of_kind = self.pending.get(kind)
        if of_kind is None or key not in of_kind:
            return False
        self.holds -= of_kind.pop(key).holds
        if not of_kind:
            del self.pending[kind]
        return True

    def copy(self) -> "Session":
        copy = Session(self.id, self.home, self.stem, self.sequence, self.state)
        copy.pending = {kind: dict(of_kind) for kind, of_kind in self.pending.items()}
        copy.holds, copy.timers_set = self.holds, self.timers_set
        return copy

    def restore(self, copy: "Session") -> None:
        self.sequence, self.state, self.pending, self.holds = copy.sequence, copy.state, copy.pending, copy.holds


class Changes:
    """What an app's code did to its session, encoded already, and not yet staged."""

    __slots__ = (
        "after_commit",
        "events",
        "forgets",
        "history",
        "pending",
        "sends",
        "size",
        "stops_turn",
        "timers_added",
    )

    def __init__(self) -> None:
        self.events: list[tuple[str, bytes]] = []
        self.sends: list[Message] = []
        # `None` removes the item of that kind and key.
        self.pending: dict[tuple[str, str], Pending | None] = {}
        self.history: list[bytes] = []
        self.forgets = False
        self.stops_turn = False
        self.after_commit: list[Callable[[], object]] = []
        self.size = 0
        self.timers_added = 0
