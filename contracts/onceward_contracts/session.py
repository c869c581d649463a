"""A session as its lease holder sees it, and the writes that its next commit will carry."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from .records import Debt, Message

_NO_DEBTS: Mapping[str, Debt] = MappingProxyType({})


class Session:
    """The journal's rows for one session, with all that has been staged on top."""

    __slots__ = ("debts", "holds", "home", "id", "key", "sequence", "state", "timers_set")

    def __init__(
        self, session_id: str, home: int, sequence: int = 0, state: bytes = b"", debts: Iterable[Debt] = ()
    ) -> None:
        self.id = session_id
        self.key = session_id.encode()
        self.home = home
        self.sequence = sequence
        self.state = state
        self.debts: dict[str, dict[str, Debt]] = {}
        self.holds = 0
        # Since it was loaded. It orders the timers that are set at one place in the sequence.
        self.timers_set = 0
        for debt in debts:
            self.add(debt)

    def owed(self, kind: str) -> Mapping[str, Debt]:
        return self.debts.get(kind, _NO_DEBTS)

    def all_debts(self) -> list[Debt]:
        return [debt for of_kind in self.debts.values() for debt in of_kind.values()]

    def add(self, debt: Debt) -> None:
        of_kind = self.debts.setdefault(debt.kind, {})
        replaced = of_kind.get(debt.key)
        self.holds += debt.holds - (replaced is not None and replaced.holds)
        of_kind[debt.key] = debt

    def remove(self, kind: str, key: str) -> bool:
        of_kind = self.debts.get(kind)
        if of_kind is None or key not in of_kind:
            return False
        self.holds -= of_kind.pop(key).holds
        if not of_kind:
            del self.debts[kind]
        return True

    def copy(self) -> "Session":
        copy = Session(self.id, self.home, self.sequence, self.state, self.all_debts())
        copy.timers_set = self.timers_set
        return copy

    def restore(self, copy: "Session") -> None:
        self.sequence, self.state, self.debts, self.holds = copy.sequence, copy.state, copy.debts, copy.holds


class Changes:
    """What an app's code did to its session, encoded already, and not yet staged."""

    __slots__ = ("after_commit", "debts", "events", "forgets", "history", "sends", "size", "stops_turn", "timers_added")

    def __init__(self) -> None:
        self.events: list[tuple[str, bytes]] = []
        self.sends: list[Message] = []
        # `None` discharges the debt of that kind and key.
        self.debts: dict[tuple[str, str], Debt | None] = {}
        self.history: list[bytes] = []
        self.forgets = False
        self.stops_turn = False
        self.after_commit: list[Callable[[], object]] = []
        self.size = 0
        self.timers_added = 0


class Expired(NamedTuple):
    """What retention deletes. A session goes only if nothing has touched it since, and it keeps nothing."""

    before_ms: int
    tallies: list[int]
    commands: list[str]
    events: list[tuple[bytes, int]]
    sessions: list[bytes]


class Batch:
    """One partition's part of one commit. Rows are in the order of their table's columns."""

    def __init__(self, partition: int, epoch: int) -> None:
        self.partition = partition
        self.epoch = epoch
        # Its place among the lease's commits, or `None` inside a handler's own transaction.
        self.number: int | None = None
        self.commands: list[tuple[str, int, bytes]] = []
        # Keys by (kind, disposition): the journal's index by time, and the metrics' counts.
        self.tallies: dict[tuple[str, str], list[str]] = {}
        self.sessions: dict[bytes, tuple[bytes, int, bytes | None]] = {}
        self.debts: dict[tuple[bytes, str, str], Debt | None] = {}
        self.events: list[tuple[Any, ...]] = []
        self.history: list[tuple[bytes, int, bytes]] = []
        self.forgotten: list[tuple[bytes, int]] = []
        self.messages: list[Message] = []
        self.outbox: list[tuple[int, int, int, int, bytes]] = []
        self.published: list[tuple[int, int, int]] = []
        self.requests_done: list[int] = []
        self.expired: Expired | None = None
        self.duplicates = 0
        self.rejections: list[str] = []
        self.after_commit: list[Callable[[], object]] = []

    def save(self, session: Session, state: bytes | None = None) -> None:
        """Write the session's sequence, and its state if given. A large state is not rewritten in vain."""
        key = session.key
        if state is not None:
            session.state = state
        elif key in self.sessions:
            state = self.sessions[key][2]
        self.sessions[key] = (key, session.sequence, state)

    def owe(self, session: Session, debt: Debt) -> None:
        session.add(debt)
        self.debts[session.key, debt.kind, debt.key] = debt

    def discharge(self, session: Session, kind: str, key: str) -> None:
        if session.remove(kind, key):
            self.debts[session.key, kind, key] = None
