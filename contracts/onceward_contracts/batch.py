"""What each step of a command writes. All that is put in one batch commits together, or not at all."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from . import answers, jsontext
from .blocks import Block
from .problem import WireError
from .records import (
    ATTEMPT,
    BACKLOG,
    DOUBT,
    HOLD,
    MEMORY,
    PARKED,
    RETRY,
    TIMER,
    UNREADABLE,
    Attempt,
    Envelope,
    Hold,
    Message,
    Outgoing,
    Pending,
    Prefix,
    Record,
    Request,
    pack,
    unpack,
)
from .session import Changes, Session
from .wire import Headers

RELEASED = "onceward.released"


class ItemKey(NamedTuple):
    session_key: bytes
    kind: str
    key: str


class Place(NamedTuple):
    """A place in a session's sequence."""

    session_key: bytes
    sequence: int


class EventRow(NamedTuple):
    """Events that were staged together, under the sequence of the last."""

    session_key: bytes
    sequence: int
    partition: int
    epoch: int
    cause: str
    is_effect: bool
    body: bytes


class HistoryRow(NamedTuple):
    session_key: bytes
    sequence: int
    entry: bytes


class Expired(NamedTuple):
    """What retention deletes. A session goes only if nothing has touched it since, and it keeps nothing."""

    before_ms: int
    # By id, each with the index keys of its commands.
    blocks: dict[int, list[str]]
    events: list[Place]
    sessions: list[bytes]


class Batch:
    """One partition's part of one commit. Each method also brings the session in memory up to date."""

    def __init__(self, partition: int, epoch: int) -> None:
        self.partition = partition
        self.epoch = epoch
        self.blocks: list[Block] = []
        # The newest of them for each kind and disposition.
        self._filling: dict[tuple[str, str | None], Block] = {}
        # The light ones, each with its session.
        self.prefixes: list[Prefix] = []
        self.prefixed: list[Session] = []
        self.sequences: dict[bytes, int] = {}
        self.states: dict[bytes, bytes] = {}
        # `None` removes the item.
        self.pending: dict[ItemKey, Pending | None] = {}
        self.events: list[EventRow] = []
        self.history: list[HistoryRow] = []
        self.forgotten: list[Place] = []
        self.requests_done: list[int] = []
        self.expired: Expired | None = None
        # All that is published once the batch is durable, in order; and the part that its records do not imply.
        self.messages: list[Message] = []
        self.outgoing: list[Outgoing] = []
        # Sessions that it speaks of, whether or not it saves them.
        self.mentioned: set[bytes] = set()
        self.duplicates = 0
        self.rejections: list[str] = []
        self.after_commit: list[Callable[[], object]] = []
        # About how many bytes its commands have added to the journal, and to its messages.
        self.size = self.message_bytes = 0
        self.is_sealed = False

    def seal(self) -> None:
        """Nothing may be added to it after this."""
        self.is_sealed = True
        for block in self._filling.values():
            block.close()

    def involves(self, session: Session) -> bool:
        return session.key in self.sequences or session.key in self.mentioned

    def save(self, session: Session, state: bytes | None = None) -> None:
        """Write the session's sequence, and its state if given. A large state is not rewritten in vain."""
        assert not self.is_sealed, "a step awaited between two of its writes"
        if prefix := session.prefix:
            # The new sequence would close it.
            session.prefix = None
            self.add(session, running(prefix))
        self.sequences[session.key] = session.sequence
        if state is not None:
            self.size += len(state) - len(self.states.get(session.key, b""))
            self.states[session.key] = session.state = state

    def add(self, session: Session, item: Pending) -> None:
        session.add(item)
        self.pending[ItemKey(session.key, item.kind, item.key)] = item

    def remove(self, session: Session, kind: str, key: str) -> None:
        if session.remove(kind, key):
            self.pending[ItemKey(session.key, kind, key)] = None

    def publish(self, session: Session | None, message: Message) -> None:
        self.messages.append(message)
        self.message_bytes += len(message.key or b"") + len(message.value or b"")
        self.outgoing.append(Outgoing(session.sequence if session else 0, message))
        if session is not None:
            self.mentioned.add(session.key)

    def prefix(self, session: Session, attempt: Attempt, as_item: bool) -> None:
        """Unless `as_item`, it only rides with the commit, which costs the journal no row of its own."""
        assert session.prefix is None and ATTEMPT not in session.pending, "two attempts of one session at once"
        session.prefix = prefix = Prefix(session.key, session.sequence, attempt.started_ms, pack(attempt))
        if as_item:
            self.remove(session, RETRY, attempt.key)
            self.save(session)
        else:
            self.prefixes.append(prefix)
            self.prefixed.append(session)

    def wait_to_retry(self, session: Session, attempt: Attempt, due_ms: int) -> None:
        self._end_attempt(session, attempt.key)
        self.add(session, Pending(RETRY, attempt.key, pack(attempt), due_ms, True, attempt.started_ms))
        self.save(session)

    def doubt(self, session: Session, attempt: Attempt, due_ms: int, holds: bool) -> None:
        self._end_attempt(session, attempt.key)
        self.add(session, Pending(DOUBT, attempt.key, pack(attempt), due_ms, holds, attempt.started_ms))
        self.save(session)

    def _end_attempt(self, session: Session, key: str) -> None:
        session.prefix = None
        # A lane turns its predecessor's attempt into a retry before all else, so a running one is this command's.
        self.remove(session, ATTEMPT, "")
        self.remove(session, RETRY, key)

    def settle(self, session: Session, index_key: str, key: str, record: Record, state: bytes | None) -> Block:
        """Give the one disposition its place in the sequence, end the command's attempts, and answer."""
        session.sequence = record.sequence = session.sequence + 1
        session.prefix = None
        if session.pending:
            self._end_attempt(session, key)
            self.remove(session, DOUBT, key)
        self.save(session, state)
        if record.source is not None:
            answer = answers.settled(record, record.source, False)
            self.message_bytes += len(answer)
            self.messages.append(Message("settlements", session.key, answer, record.trace))
        block = self._filling.get((record.kind, record.disposition))
        if block is None or block.body:
            block = self._filling[record.kind, record.disposition] = Block(record.kind, record.disposition or "")
            self.blocks.append(block)
        size = len(record.raw or b"") + len(record.result or b"")
        self.size += size
        block.add(index_key, record, size)
        return block

    def hold(self, session: Session, hold: Hold, due_ms: int | None) -> None:
        self.add(session, Pending(HOLD, hold.attempt.key, pack(hold), due_ms, True, hold.record.settled_ms))
        self.save(session)

    def repeat(self, session: Session, record: Record, envelope: Envelope) -> None:
        self.duplicates += 1
        self.size += len(record.result or b"")
        if envelope.source is not None:
            answer = answers.settled(record, envelope.source, True)
            self.publish(session, Message("settlements", session.key, answer, envelope.trace))

    def announce_doubt(self, session: Session, attempt: Attempt, again: Envelope | None = None) -> None:
        envelope = again or attempt.envelope
        self.duplicates += again is not None
        if envelope.source is not None:
            self.publish(session, answers.in_doubt(session, attempt, envelope, again is not None))

    def reject(self, session: Session | None, envelope: Envelope, error: WireError) -> None:
        self.rejections.append(error["code"])
        for message in answers.rejected(envelope, error) if envelope.source else ():
            self.publish(session, message)

    def park(self, session: Session, envelope: Envelope, now_ms: int) -> None:
        session.sequence += 1
        key = f"{session.sequence:020}"
        self.pending[ItemKey(session.key, PARKED, key)] = Pending(PARKED, key, pack(envelope), None, False, now_ms)
        if BACKLOG not in session.pending:
            self.add(session, Pending(BACKLOG, "", since_ms=now_ms))
        self.save(session)

    def unpark(self, session: Session, key: str) -> None:
        self.pending[ItemKey(session.key, PARKED, key)] = None

    def fire(self, session: Session, timer: Pending) -> None:
        self.remove(session, TIMER, timer.key)
        self.publish(session, unpack(timer.body, Message))
        self.save(session)

    def set_aside(self, session: Session, item: Pending, key: str) -> None:
        """Keep a damaged item's bytes, where nothing will try to act on it."""
        self.remove(session, item.kind, item.key)
        self.add(session, Pending(UNREADABLE, key, item.body, None, False, item.since_ms))
        self.save(session)

    def release(self, session: Session, key: str, record: Record, request: Request) -> None:
        """End a hold on an operator's word. The note is never published: a session's events may reach its end user."""
        session.sequence += 1
        data = jsontext.encode({"who": request.who, "why": request.why})
        self._store_events(
            session, [answers.event(session, RELEASED, data, record.runtime_id)], record.runtime_id, False
        )
        self.remove(session, HOLD, key)
        self.save(session)

    def change(
        self, session: Session, changes: Changes, cause: str, trace: Headers, now_ms: int, is_effect: bool = True
    ) -> None:
        """Stage what an app's code did. `is_effect` is false for what a disposition caused, not its command."""
        if changes.forgets:
            self.forgotten.append(Place(session.key, session.sequence))
            for key in list(session.pending_of(MEMORY)):
                self.remove(session, MEMORY, key)
        if changes.events:
            events = []
            for name, data in changes.events:
                session.sequence += 1
                events.append(event := answers.event(session, name, data, cause))
                self.publish(None, Message("events", session.key, event, trace))
            self._store_events(session, events, cause, is_effect)
        for entry in changes.history:
            session.sequence += 1
            self.history.append(HistoryRow(session.key, session.sequence, entry))
        for message in changes.sends:
            self.publish(None, message)
        for (kind, key), item in changes.pending.items():
            if item is None:
                self.remove(session, kind, key)
            else:
                self.add(session, item if item.since_ms else replace(item, since_ms=now_ms))
        self.after_commit += changes.after_commit
        self.size += changes.size
        self.save(session)

    def _store_events(self, session: Session, events: list[bytes], cause: str, is_effect: bool) -> None:
        row = EventRow(session.key, session.sequence, self.partition, self.epoch, cause, is_effect, pack(events))
        self.events.append(row)

    def inherit(self, prefix: Prefix) -> None:
        """Make a pending item of an earlier epoch's open prefix. Its session may not be in memory."""
        self.pending[ItemKey(prefix.session_key, ATTEMPT, "")] = running(prefix)
        self.sequences[prefix.session_key] = prefix.sequence


def running(prefix: Prefix) -> Pending:
    return Pending(ATTEMPT, "", prefix.attempt, 0, False, prefix.started_ms)
