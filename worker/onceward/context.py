"""What a handler is given, and the record of what it does with it."""

from collections.abc import Callable, Mapping
from typing import Any

from onceward_contracts import jsontext, limits, members
from onceward_contracts.errors import TooLargeError, UnencodableError
from onceward_contracts.invocation import checked_delay
from onceward_contracts.members import Principal
from onceward_contracts.records import TIMER, Attempt, Debt, Message, pack
from onceward_contracts.session import Changes, Session
from onceward_contracts.wire import Command, Headers, encode_command

# Room for the rest of an event: two ids, escaped at worst, and the member names.
_EVENT_DATA_BYTES_MAX = limits.RECORD_BYTES_MAX - 4096
_TOO_LATE = "ctx cannot be used once its handler has returned, since nothing done to it then would be saved"


class Scope:
    """Collects what an app's code emits and sends. Each value is encoded at once, so a bad one raises there."""

    __slots__ = ("_changes", "_id_stem", "_now", "_sent", "_session", "_trace")

    def __init__(self, session: Session, id_stem: str, trace: Headers, now: Callable[[], float]) -> None:
        self._session = session
        self._id_stem = id_stem
        self._trace = trace
        self._now = now
        self._changes: Changes | None = None
        self._sent = 0

    @property
    def session_id(self) -> str:
        return self._session.id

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
        session_id: str | None = None,
        delay: float | None = None,
        **wire_members: object,
    ) -> str:
        """Send a follow-up command, to this session unless another is named, and return its command id.

        With `delay` it is a timer, which `cancel` can withdraw until it fires.
        """
        session = self._session
        target = session.id if session_id is None else session_id
        command_id = f"{self._id_stem}{self._sent + 1}"
        identity = {"session_id": target, "command_id": command_id, "command_kind": kind}
        raw = encode_command({**wire_members, **identity, "payload": payload})
        home = session.home if target == session.id else None
        message = Message("commands", target.encode(), raw, self._trace, home)
        changes = self._grow(len(raw))
        if delay is None:
            changes.sends.append(message)
        else:
            due_ms = int((self._now() + checked_delay(delay, "delay")) * 1000)
            pending = len(session.owed(TIMER)) + changes.timers_added + 1
            if pending > limits.TIMERS_MAX:
                raise TooLargeError("session", pending, limits.TIMERS_MAX, "pending timers")
            changes.debts[TIMER, command_id] = Debt(TIMER, command_id, pack(message), due_ms)
            changes.timers_added += 1
        self._sent += 1
        return command_id

    def cancel(self, command_id: str) -> bool:
        """Withdraw a timer that this session set. False if it has already fired, or is unknown."""
        changes = self._grow()
        if changes.debts.get((TIMER, command_id), self._session.owed(TIMER).get(command_id)) is None:
            return False
        changes.debts[TIMER, command_id] = None
        changes.timers_added -= 1
        return True


class Context(Scope):
    """One command's view of its session. What is done to it commits with `applied` or `no_op`, or not at all."""

    __slots__ = ("_attempt", "_command", "_db", "_lane", "_state", "_stored_state", "lease_epoch")
    # For an extension's handler, which may have work beside the lane to start or stop. Hooks have none.
    _lane: Any

    def __init__(
        self,
        session: Session,
        command: Command,
        attempt: Attempt,
        epoch: int,
        now: Callable[[], float],
        id_stem: str,
    ) -> None:
        # This runs for every command, and the call to Scope's own would double its cost.
        self._session = session
        self._id_stem = id_stem
        self._trace = attempt.envelope.trace
        self._now = now
        self._changes = None
        self._sent = 0
        self._command = command
        self._attempt = attempt
        # `None` once the handler has returned.
        self._stored_state: bytes | None = session.state
        self._state: dict[str, Any] | None = None
        self._db: Any = None
        self.lease_epoch = epoch

    @property
    def command_id(self) -> str:
        return self._command.command_id

    @property
    def idempotency_key(self) -> str:
        """The runtime command id: the same in every attempt, and in `reconcile`."""
        return self._attempt.runtime_id

    @property
    def attempt(self) -> int:
        """Which run of this command this is, from 1."""
        return self._attempt.number

    @property
    def principal(self) -> Principal | None:
        return self._command.principal

    @property
    def metadata(self) -> Mapping[str, str]:
        return self._command.metadata or {}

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
        return super()._grow(size)

    def _close(self) -> bytes | None:
        """Take no more changes, and give the state if it has changed."""
        state, stored = self._state, self._stored_state
        self._state = self._stored_state = None
        if state is None:
            return None
        encoded = jsontext.dump(state, "state", limits.STATE_BYTES_MAX) if state else b""
        return None if encoded == stored else encoded


UNSAVABLE = (TooLargeError, UnencodableError)
