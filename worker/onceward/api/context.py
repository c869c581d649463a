"""What a handler is given, and the record of what it does with it."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from hashlib import blake2s
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID

from msgspec import Struct

from onceward_contracts import jsontext, limits, members
from onceward_contracts.errors import TooLargeError, UnencodableError, ValidationError
from onceward_contracts.invocation import checked_delay
from onceward_contracts.members import Principal
from onceward_contracts.records import TIMER, Attempt, Envelope, Message, Pending, Timer, pack
from onceward_contracts.session import Changes, Session
from onceward_contracts.wire import Command, Headers, command_record, encode_command

# Room for the rest of an event: two ids, escaped at worst, and the member names.
_EVENT_DATA_BYTES_MAX = limits.RECORD_BYTES_MAX - 4096
_TOO_LATE = "ctx cannot be used once its handler has returned, since nothing done to it then would be saved"


class FollowUp(Struct, gc=False):
    """A command that an app's code has sent. `is_named` if that code chose its id."""

    raw: bytes
    command: Command
    delay: float | timedelta | datetime | None
    due_ms: int | None
    is_named: bool

    @property
    def timer_key(self) -> str:
        # A chosen id may hold anything, and may stand for a command in each of many sessions.
        command_id = self.command.command_id
        return _named_stem(command_id) + _digest(self.raw) if self.is_named else command_id


def _named_stem(command_id: str) -> str:
    return _digest(command_id.encode(errors="surrogatepass")) + ":"


def _digest(raw: bytes) -> str:
    return blake2s(raw, digest_size=12).hexdigest()


class Scope:
    """Collects what an app's code emits and sends. Each value is encoded at once, so a bad one raises there."""

    # So that a struct can inherit from it.
    if not TYPE_CHECKING:
        __slots__ = ()
    _session: Session
    _command: Command
    _changes: Changes | None
    _sent: int
    lease_epoch: int
    _id_stem: str
    _trace: Headers
    _now: Callable[[], float]

    @property
    def session_id(self) -> str:
        return self._session.id

    @property
    def principal(self) -> Principal | None:
        """Who sent the command. In a gate's handler, that is who answered."""
        return self._command.principal

    @property
    def metadata(self) -> Mapping[str, str]:
        return self._command.metadata or {}

    def _grow(self, size: int = 0) -> Changes:
        """The changes so far, about to grow by `size` bytes."""
        changes = self._changes = self._changes or Changes()
        total = changes.size + size + 200
        if size and total > limits.OUTPUT_BYTES_MAX:
            raise TooLargeError("uncommitted output", total, limits.OUTPUT_BYTES_MAX)
        changes.size = total
        return changes

    def emit(self, name: str, data: object = None) -> None:
        """Add an event to the session's stream."""
        members.identity("name", name)
        encoded = jsontext.dump(data, "event", _EVENT_DATA_BYTES_MAX)
        self._grow(len(encoded)).events.append((name, encoded))

    def send(
        self,
        kind: str,
        payload: object = None,
        session_id: str | UUID | None = None,
        delay: float | timedelta | datetime | None = None,
        *,
        command_id: str | UUID | None = None,
        pin: bool = False,
        partition: None = None,
        **wire_members: object,
    ) -> str:
        """Send a follow-up command, to this session unless another is named, and return its command id.

        With `delay`, which may also be the time at which it is due, it is a timer that `cancel` can withdraw until
        it fires. It has this command's `principal` and `metadata`, unless it names its own or `None`.
        """
        target = self._session.id if session_id is None else session_id
        if self.principal:
            wire_members.setdefault("principal", self.principal)
        if self.metadata and kind not in members.KINDS_WITHOUT_METADATA:
            wire_members.setdefault("metadata", self.metadata)
        if partition is not None:
            raise ValidationError("partition", "cannot be chosen for a follow-up, which goes to its session's home")
        if pin:
            if str(target) != self._session.id or wire_members.get("lease_epoch") is not None:
                raise ValidationError("pin", "is only for a follow-up to this session, with no 'lease_epoch' given")
            wire_members["lease_epoch"] = self.lease_epoch
        own_id = f"{self._id_stem}{self._sent + 1}" if command_id is None else command_id
        raw, command = encode_command(command_record(target, own_id, kind, payload, wire_members))
        due_ms = None if delay is None else self._due_ms(delay)
        changes = self._grow(len(raw))
        if due_ms and (pending := len(self._session.pending_of(TIMER)) + changes.timers_added + 1) > limits.TIMERS_MAX:
            raise TooLargeError("session", pending, limits.TIMERS_MAX, "pending timers")
        self._sent += 1
        return self._post(changes, FollowUp(raw, command, delay, due_ms, command_id is not None))

    def _due_ms(self, delay: float | timedelta | datetime) -> int:
        now = self._now()
        if not isinstance(delay, datetime):
            return int((now + checked_delay(delay, "delay")) * 1000)
        if delay.utcoffset() is None:
            raise ValueError("delay must be a datetime with a time zone, since workers may not share one")
        is_ahead = checked_delay(delay.timestamp() - now, "delay")
        return math.ceil(delay.timestamp() * 1000) if is_ahead else int(now * 1000)

    def _post(self, changes: Changes, follow_up: FollowUp) -> str:
        session, command = self._session, follow_up.command
        key, home = command.session_id.encode(), session.home if command.session_id == session.id else None
        if follow_up.due_ms is None:
            changes.sends.append(Message("commands", key, follow_up.raw, self._trace, home))
            return command.command_id
        name = follow_up.timer_key
        pending = changes.pending.get((TIMER, name), session.pending_of(TIMER).get(name))
        # Of the same timer set twice, the later would only be a duplicate.
        if pending is None or follow_up.due_ms < (pending.due_ms or 0):
            session.timers_set += 1
            timer = Timer("commands", key, follow_up.raw, self._trace, home, (session.sequence, session.timers_set))
            changes.pending[TIMER, name] = Pending(TIMER, name, pack(timer), follow_up.due_ms)
            changes.timers_added += pending is None
        return command.command_id

    def cancel(self, command_id: str | UUID) -> bool:
        """Withdraw the timers that this session set with that id. False if they have fired, or are unknown."""
        changes, stored = self._grow(), self._session.pending_of(TIMER)
        names = [str(command_id)]
        if names[0] not in stored and (TIMER, names[0]) not in changes.pending:
            stem = _named_stem(names[0])
            names = [name for name in stored if name.startswith(stem)]
            names += [name for _, name in changes.pending if name.startswith(stem)]
        before = changes.timers_added
        for name in names:
            if changes.pending.get((TIMER, name), stored.get(name)) is not None:
                changes.pending[TIMER, name] = None
                changes.timers_added -= 1
        return changes.timers_added < before


class Context(Struct, Scope, eq=False):
    """One command's view of its session. What is done to it commits with `applied` or `no_op`, or not at all."""

    _session: Session
    _command: Command
    _envelope: Envelope
    _key: str
    lease_epoch: int
    _now: Callable[[], float]
    # `None` once the handler has returned.
    _stored_state: bytes | None
    # Which run of this command this is, from 1.
    attempt: int = 1
    _id_suffix: str = "."
    _state: dict[str, Any] | None = None
    _changes: Changes | None = None
    _sent: int = 0
    _db: Any = None
    # For an extension's handler, which may have background work to start or stop. Hooks have none.
    _lane: Any = None

    @classmethod
    def of(
        cls,
        session: Session,
        command: Command,
        attempt: Attempt,
        epoch: int,
        now: Callable[[], float],
        suffix: str = ".",
    ) -> Self:
        return cls(session, command, attempt.envelope, attempt.key, epoch, now, session.state, attempt.number, suffix)

    def __repr__(self) -> str:
        """A struct's own would show the payload and the state."""
        return f"<Context of command {self.command_id!r} of session {self.session_id!r}>"

    @property
    def _id_stem(self) -> str:  # type: ignore[override]
        return self._key + self._id_suffix

    @property
    def _trace(self) -> Headers:  # type: ignore[override]
        return self._envelope.trace

    @property
    def command_id(self) -> str:
        return self._command.command_id

    @property
    def idempotency_key(self) -> str:
        """The runtime command id: the same in every attempt, and in `reconcile`."""
        return self._command.runtime_id or self._key

    @property
    def state(self) -> dict[str, Any]:
        """The session's JSON mapping."""
        state = self._state
        if state is None:
            stored = self._stored_state
            if stored is None:
                raise RuntimeError(_TOO_LATE)
            state = self._state = jsontext.load(stored) if stored else {}
        return state

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._grow()
        self._state = dict(state)

    @property
    def db(self) -> Any:
        """The asyncpg connection of an `effects="transaction"` handler, inside its transaction."""
        if self._db is None:
            raise RuntimeError('ctx.db is open only while a handler with effects="transaction" runs')
        return self._db

    def forget(self) -> None:
        """Erase the session's state, events and history. Its commands stay known, so none can repeat."""
        self._grow().forgets = True
        self._state = {}

    def _grow(self, size: int = 0) -> Changes:
        if self._stored_state is None:
            raise RuntimeError(_TOO_LATE)
        return Scope._grow(self, size)

    def _close(self) -> bytes | None:
        """Take no more changes, and give the state if it has changed."""
        state, encoded = self._state, None
        if state is not None:
            encoded = jsontext.dump(state, "state", limits.STATE_BYTES_MAX) if state else b""
        # Only now, so that a state that cannot be saved raises each time.
        stored, self._state, self._stored_state = self._stored_state, None, None
        return None if encoded == stored else encoded


UNSAVABLE = (TooLargeError, UnencodableError)
