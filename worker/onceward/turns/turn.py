"""What a turn's code is given, and how its output reaches the journal while it runs."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from threading import get_ident
from types import MappingProxyType
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from onceward_contracts import answers, jsontext, limits
from onceward_contracts.problem import quote
from onceward_contracts.records import MEMORY, Envelope, Message, Pending
from onceward_contracts.session import Changes
from onceward_contracts.wire import Command, encode_command

from ..api.context import FollowUp, Scope
from ..core.lane import Lane
from ..core.ports import Ports
from ..runtime.signals import Signal
from . import events, sends
from .errors import TurnOverError, UnmatchedSendError
from .records import MEMORY_KEY, Work

log = logging.getLogger("onceward")


class Turn(Scope):
    """A turn's view of its session. What it emits, sends and records is committed as it goes."""

    def __init__(self, ports: Ports, lane: Lane, work: Work, command: Command) -> None:
        stem = f"{lane.keys.of(work.command_id)}.t"
        self._session, self._command, self.lease_epoch = lane.session, command, work.epoch
        self._id_stem, self._trace, self._now = stem, work.envelope.trace, ports.clock.now
        self._changes = None
        self._journal = ports.journal
        self._lane = lane
        self._work = work
        self._earlier_sends = sends.EarlierSends(lane.session, stem)
        self._sent = self._earlier_sends.last_number
        self._held_sends: dict[str, list[FollowUp]] = defaultdict(list)
        self._thread = get_ident()
        self._stored_memory = lane.session.pending_of(MEMORY).get(MEMORY_KEY)
        self._memory: dict[str, Any] | None = None
        self._held_history: list[bytes] = []
        self._grown = Signal()
        self._hurried = Signal()
        # Once sealed, it stages nothing more. Once over, its code is told so.
        self._is_sealed = False
        self._is_over = False

    @property
    def turn_id(self) -> str:
        """The runtime command id of the input that began the turn. It stays the same across gates."""
        return self._work.turn_id

    @property
    def command_id(self) -> str:
        """The input, or the gate response, that this call is for."""
        return self._work.command_id

    @property
    def idempotency_key(self) -> str:
        """The same in every attempt at this call, and different after each gate."""
        return self._work.idempotency_key

    @property
    def attempt(self) -> int:
        return self._work.attempt

    @property
    def gate_id(self) -> str:
        """The id that a gate will have if this call returns one, for a link sent ahead of it."""
        return self._lane.keys.of(self._id_stem)

    @property
    def metadata(self) -> Mapping[str, str]:
        """That of the input, also in a gate's handler."""
        gate = self._work.gate
        return (self._command.metadata or {}) if gate is None else gate.metadata

    @property
    def state(self) -> Mapping[str, Any]:
        """A copy of the state that the session's commands keep, as it is now. Only they can change it."""
        state: Mapping[str, Any] = jsontext.load(self._session.state or b"{}")
        return MappingProxyType(state)

    @property
    def memory(self) -> dict[str, Any]:
        """The turns' own JSON mapping. It is committed when this call returns, and not if it fails or is stopped."""
        if self._memory is None:
            stored = self._stored_memory
            self._memory = jsontext.load(stored.body) if stored else {}
        return self._memory

    @memory.setter
    def memory(self, memory: dict[str, Any]) -> None:
        self._memory = dict(memory)

    def emit(self, name: str, data: object = None) -> None:
        """Add an event to the session's stream. It does not wait, and events that come fast share a commit."""
        if name in events.NAMES:
            raise ValueError(f"the event name {quote(name)} is one that the worker itself emits; choose another")
        super().emit(name, data)

    def _post(self, changes: Changes, follow_up: FollowUp) -> str:
        """A turn's send goes with the next commit, whatever then becomes of the turn."""
        self._hurried.fire()
        if follow_up.is_named or not self._work.repeatable:
            return super()._post(changes, follow_up)
        kind, earlier = follow_up.command.kind, self._earlier_sends
        if first_id := earlier.repeat(sends.likeness(follow_up)):
            raw, command = encode_command(jsontext.parse_digits(follow_up.raw) | {"command_id": first_id})
            follow_up = replace(follow_up, raw=raw, command=command)
            super()._post(changes, follow_up)
        else:
            # It is new, or an earlier one in other words. It is known to be new once those have all come again.
            self._held_sends[kind].append(follow_up)
        for held in () if earlier.has_left(kind) else self._held_sends.pop(kind, ()):
            sends.note(changes, held.command.command_id, sends.likeness(held))
            super()._post(changes, held)
        return follow_up.command.command_id

    def cancel(self, command_id: str | UUID) -> bool:
        withdrawn = super().cancel(command_id)
        for held in self._held_sends.values():
            for follow_up in held:
                if follow_up.command.command_id == command_id and follow_up.due_ms is not None:
                    held.remove(follow_up)
                    return True
        # At once, or the timer could fire after we have said that it will not.
        if withdrawn and not self._lane.in_own_transaction:
            self._stage()
        return withdrawn

    def record(self, entry: object) -> None:
        """Append a JSON value to the session's history. Only the new entry is written."""
        encoded = jsontext.dump(entry, "history entry", limits.STATE_BYTES_MAX)
        changes = self._grow(len(encoded))
        # A call that may be run again keeps its entries until it ends, or it would record them twice.
        (self._held_history if self._work.repeatable else changes.history).append(encoded)

    async def history(self, last: int | None = None) -> list[Any]:
        """What the session's turns have recorded, oldest first: all of it, or the `last` so many entries."""
        if last is not None and not (isinstance(last, int) and last >= 0):
            raise ValueError(f"last must be a whole number, zero or more, not {last!r}")
        await self.flush()
        stored = await self._lane.writer.ownership.read(self._journal.history, self.session_id, last)
        entries = stored + self._held_history
        return [jsontext.load(entry) for entry in (entries if last is None else entries[max(0, len(entries) - last) :])]

    async def flush(self) -> None:
        """Wait until all that was emitted and sent so far is durable."""
        self._check_usable()
        await self._lane.until_writable()
        self._stage()
        await self._lane.writer.until_written(self._session)
        if self._is_sealed:
            raise TurnOverError(self.turn_id)

    def _check_usable(self) -> None:
        if self._is_over:
            raise TurnOverError(self.turn_id)
        if get_ident() != self._thread:
            raise RuntimeError("a turn belongs to its event loop; from a thread, use loop.call_soon_threadsafe")

    def _grow(self, size: int = 0) -> Changes:
        self._check_usable()
        if self._changes is None:
            self._grown.fire()
        return super()._grow(size)

    def _stage(self) -> None:
        changes, self._changes = self._changes, None
        if changes is not None and not self._is_sealed:
            self._lane.stage(changes, self._work.cause, self._trace)

    def _seal(self) -> None:
        """Stage the last of its output."""
        if (self._held_history or self._held_sends) and not self._is_sealed:
            changes = self._changes = self._changes or Changes()
            changes.history += self._held_history
            changes.sends += [self._dead_letter(each) for held in self._held_sends.values() for each in held]
        self._stage()
        self._is_sealed = True

    def _dead_letter(self, follow_up: FollowUp) -> Message:
        command = follow_up.command
        error = UnmatchedSendError(self.turn_id, command.kind)
        log.error("A command of session %r is dead-lettered. %s", self.session_id, error)
        envelope = Envelope(follow_up.raw, command.session_id.encode(), None, self._trace)
        return answers.dead_letter(envelope, error.to_wire())

    def _save_memory(self, changes: Changes) -> None:
        stored = self._stored_memory
        # If it is not what the turn began with, `ctx.forget()` has erased it, and it must not come back.
        if self._memory is None or self._session.pending_of(MEMORY).get(MEMORY_KEY) is not stored:
            return
        body = jsontext.dump(self._memory, "memory", limits.STATE_BYTES_MAX) if self._memory else b""
        if body != (stored.body if stored else b""):
            changes.pending[MEMORY, MEMORY_KEY] = Pending(MEMORY, MEMORY_KEY, body, None) if body else None
