"""What the queries answer with. Times are milliseconds since 1970."""

from dataclasses import dataclass
from typing import Any, Literal

from onceward_contracts.problem import WireError
from onceward_contracts.records import Effects
from onceward_contracts.wire import DispositionName, Outcome

Status = Literal["parked", "running", "retrying", "in_doubt", "settled"]


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandView:
    """A command as the journal has it. Only a `settled` one is final."""

    session_id: str
    command_id: str
    command_kind: str
    status: Status
    disposition_kind: DispositionName | None = None
    outcome: Outcome | None = None
    result: Any = None
    error: WireError | None = None
    runtime_command_id: str | None = None
    effects: Effects | None = None
    attempt_id: str | None = None
    attempt_journal_epoch: int | None = None
    lease_epoch: int | None = None
    prefix_sequence: int | None = None
    started_ms: int | None = None
    settled_ms: int | None = None
    # When it runs again, or when `reconcile` is next asked.
    due_ms: int | None = None
    # Whether the session's later commands wait for it.
    holds_session: bool = False
    # What a verdict rests on, when it is not the handler's own.
    basis: Literal["journal", "reconcile", "operator"] | None = None
    who: str | None = None
    why: str | None = None
    trace_id: str | None = None

    @property
    def standing(self) -> str:
        """One word for where it stands."""
        return self.disposition_kind or self.status


@dataclass(frozen=True, slots=True)
class Held:
    """A settled command whose change to its session is missing. With no `due_ms`, only an operator frees it."""

    session_id: str
    command_id: str
    command_kind: str
    error: WireError
    tries: int
    since_ms: int
    due_ms: int | None


@dataclass(frozen=True, slots=True)
class OpenGate:
    session_id: str
    gate_id: str
    name: str
    prompt: str
    actions: list[str]
    turn_id: str
    data: Any
    opened_ms: int
    expires_ms: int | None


@dataclass(frozen=True, slots=True)
class SessionView:
    session_id: str
    partition: int
    sequence: int
    touched_ms: int
    state: dict[str, Any]
    # Its pending items, counted by kind.
    owed: dict[str, int]
    unfinished: list[CommandView]
    held: list[Held]
    gates: list[OpenGate]


@dataclass(frozen=True, slots=True)
class Fence:
    partition: int
    epoch: int
    holder: str
    at_ms: int
    after_crash: bool


@dataclass(frozen=True, slots=True)
class Moment:
    """One line of a timeline. `name` is an event's name, an attempt's id, a holder, a disposition or an operator."""

    what: Literal["lease", "prefix", "attempt", "attempt_ended", "event", "open", "disposition", "release"]
    name: str
    epoch: int
    at_ms: int | None
    sequence: int | None = None
    note: str = ""
    data: Any = None


@dataclass(frozen=True, slots=True)
class Timeline:
    command: CommandView
    partition: int | None
    # The command as it arrived. A closure that had no prefix has none.
    delivered: dict[str, Any] | None
    moments: list[Moment]
    fences: list[Fence]
    has_more_events: bool
    hold: Held | None
    # An operator's decision that no lease holder has carried out yet.
    requested: str | None


@dataclass(frozen=True, slots=True)
class Found:
    """`commands_searched` is how many settled commands the search covered: all, unless it reached its limit."""

    sessions: list[str]
    commands: list[CommandView]
    commands_searched: int


@dataclass(frozen=True, slots=True)
class PartitionView:
    partition: int
    epoch: int
    holder: str | None
    is_live: bool
    # Until the lease expires; or, below zero, since it did.
    remaining_ms: int
    lag: int | None
    outbox: int
    requests: int
    owed: dict[str, int]


@dataclass(frozen=True, slots=True)
class Overview:
    app: str
    journal_id: str
    now_ms: int
    workers: list[str]
    partitions: list[PartitionView]
    lag: int | None
    outbox: int
    requests: int
    doubts: int
    held: int
    parked: int
    gates: int
    # One sentence for each thing that needs an operator.
    alerts: list[str]


@dataclass(frozen=True, slots=True)
class Bucket:
    """The commands that were settled in one step of time, by disposition."""

    from_ms: int
    to_ms: int
    counts: dict[str, int]
    is_estimate: bool
