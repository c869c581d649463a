"""The pending items that turns keep. As in the core's records, a new field goes last and has a default."""

from typing import Any

import msgspec
from msgspec import Struct

from onceward_contracts.records import Envelope, Pending, pack, unpack
from onceward_contracts.session import Session
from onceward_contracts.wire import Headers, decode_command

INPUT = "input"  # work that waits to run, keyed so that it sorts in order of arrival
TURN = "turn"  # the work that is running; a session has one at most, keyed ""
GATE = "gate"  # the gate at which the session's turn is parked, keyed by its id
SENT = "sent"  # a command that the running work has sent, keyed by its id; kept only if that work may run again

# The key of the input that carries on a turn which has begun. It sorts ahead of those that would begin one.
RESUMING = "0"
MEMORY_KEY = "turns"
INPUTS_OWED_MAX = 64


class OpenGate(Struct, gc=False):
    """Stored as a JSON object, which operators' queries read."""

    gate_id: str
    name: str
    prompt: str
    actions: list[str]
    turn_id: str
    data: Any
    runtime_command_id: str
    metadata: dict[str, str]
    trace: dict[str, str]
    # `data` without the defaults that nobody set, if its handler's annotation fills them in.
    typed_data: Any = None

    @property
    def data_for_handler(self) -> Any:
        return self.data if self.typed_data is None else self.typed_data

    def headers(self) -> Headers:
        return tuple((name, value.encode("latin-1")) for name, value in self.trace.items())

    def item(self, expires_ms: int | None) -> Pending:
        return Pending(GATE, self.gate_id, msgspec.json.encode(self), expires_ms)


class Work(Struct, array_like=True, gc=False):
    """One call of a turn's code: for an input, or for the answer to a gate."""

    envelope: Envelope
    command_id: str
    turn_id: str
    # The runtime command id that its events carry.
    cause: str
    idempotency_key: str
    gate: OpenGate | None = None
    # Nobody answered, and the gate gave its `on_expiry` action.
    expired: bool = False
    attempt: int = 1
    deaths: int = 0
    # These two are set as it starts.
    epoch: int = 0
    repeatable: bool = False

    def item(self, kind: str, key: str) -> Pending:
        return Pending(kind, key, pack(self))


_decode_gate = msgspec.json.Decoder(OpenGate).decode


def gate_of(item: Pending) -> OpenGate:
    return _decode_gate(item.body)


def work_of(item: Pending) -> Work:
    return unpack(item.body, Work)


def check_work(item: Pending) -> None:
    """Raises if it is damaged."""
    work = work_of(item)
    if item.kind == INPUT or work.repeatable:
        decode_command(work.envelope.raw)


def queued(session: Session) -> list[Pending]:
    """The inputs that have yet to begin a turn, in order."""
    return [item for key, item in sorted(session.pending_of(INPUT).items()) if key != RESUMING]


def current(session: Session) -> Pending | None:
    """What stands for the turn that has begun and not ended: it is running, parked, or about to go on."""
    parked = next(iter(session.pending_of(GATE).values()), None)
    return session.pending_of(TURN).get("") or parked or session.pending_of(INPUT).get(RESUMING)
