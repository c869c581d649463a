"""Sends commands, and waits for their answers."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Any, Self
from uuid import UUID

import tenacity

from onceward_contracts import ValidationError, jsontext, members
from onceward_contracts.records import Message
from onceward_contracts.wire import Answer, Event, Source, encode_command

from .errors import (
    BrokerUnavailableError,
    NotAppliedError,
    OutcomeUnknownError,
    RefusedError,
    RejectedError,
    SetupError,
    StillPendingError,
)
from .kafka import spans, topics
from .kafka.announcements import Announcements
from .kafka.connection import Connection
from .kafka.feed import Feed
from .kafka.listener import Listener
from .kafka.producer import Producer, partition_for
from .settings import Settings

# Text stands for one block of the type "text".
Blocks = str | Sequence[object]

SEND_TRIES = 3
FIRST_LEASE_SECONDS = 15
_SEND_RETRIES: dict[str, Any] = {
    "stop": tenacity.stop_after_attempt(SEND_TRIES - 1),
    "wait": tenacity.wait_random(0.1, 0.5),
    "retry": tenacity.retry_if_exception_type(BrokerUnavailableError),
    "reraise": True,
}


class Client:
    """Use as `async with Client("billing", bootstrap=...) as client`. Any setting may be given by name."""

    def __init__(self, app: str, settings: Settings | None = None, **changes: Any) -> None:
        settings = Settings(**changes) if settings is None else settings.with_changes(**changes)
        self._topics = settings.topics(app)
        self._connection = Connection(settings)
        self._producer = Producer(self._connection, self._topics)
        self._answers = Listener(self._connection, self._topics["settlements"])
        self._announcements = Announcements(self._connection, self._topics["leases"])
        self._feed = Feed(self._connection, self._topics["events"])
        self._reading_epochs = asyncio.Lock()
        self._epochs: dict[int, int] = {}
        self._epochs_asked_at = float("-inf")
        self._is_open = False

    async def __aenter__(self) -> Self:
        await self._connection.check()
        await topics.require(
            self._connection,
            [self._topics["commands"]],
            "Check the app's name; its first worker creates the topics.",
        )
        self._feed = Feed(self._connection, self._topics["events"])
        self._is_open = True
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._is_open = False
        await asyncio.gather(
            self._producer.close(), self._answers.close(), self._announcements.close(), self._feed.close()
        )

    async def send(
        self,
        session_id: str,
        kind: str,
        payload: object = None,
        *,
        command_id: str,
        pin: bool = False,
        partition: int | None = None,
        **wire_members: object,
    ) -> Source:
        """Return once the broker has the command. Use the same `command_id` whenever you repeat it.

        `pin=True` ties it to the epoch last announced for its partition. Any other member of the wire
        format, such as `metadata` or `start_by`, may be given by name.
        """
        record = {
            "session_id": session_id,
            "command_id": command_id,
            "command_kind": kind,
            "payload": payload,
        }
        return await self._send(await self._message(wire_members | record, pin, partition), command_id)

    async def send_many(self, commands: Iterable[Mapping[str, object]]) -> int:
        """Send commands in their wire form, in order and in batches. None is sent unless all are valid."""
        self._check_open()
        messages = [_message(record, None) for record in commands]
        count = len(messages)
        with spans.sending(self._topics["commands"], {"messaging.batch.message_count": count}) as span:
            headers = spans.to_headers(span)
            for message in messages:
                message.headers = headers
            await tenacity.AsyncRetrying(**_SEND_RETRIES)(self._producer.publish, messages)
        return count

    async def call(
        self,
        session_id: str,
        kind: str,
        payload: object = None,
        *,
        command_id: str,
        timeout: float = 30,
        pin: bool = False,
        partition: int | None = None,
        **wire_members: object,
    ) -> Answer:
        """Send, and return the answer if it is `applied` or `no_op`. Any other raises its own `CallError`."""
        record = {
            "session_id": session_id,
            "command_id": command_id,
            "command_kind": kind,
            "payload": payload,
        }
        message = await self._message(wire_members | record, pin, partition)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), self._answers.listen(message.key, str(command_id)) as heard:
                source = await self._send(message, command_id)
                # Only the answer to this very delivery can say whether it was rejected.
                while (answer := await heard.get()).source != source:
                    pass
                return _successful(answer)
        raise StillPendingError(session_id, command_id, timeout)

    async def create(self, session_id: str, blocks: Blocks = (), *, command_id: str, **options: Any) -> Answer:
        """Begin a session, with a first message if given. This and the next four take `call`'s options."""
        return await self.call(session_id, "create", command_id=command_id, blocks=_blocks(blocks), **options)

    async def input(self, session_id: str, blocks: Blocks, *, command_id: str, **options: Any) -> Answer:
        """Return once the session durably owes a turn for this message. The result has its `turn_id`."""
        return await self.call(session_id, "input", command_id=command_id, blocks=_blocks(blocks), **options)

    async def interrupt(
        self, session_id: str, turn_id: str | UUID | None = None, *, command_id: str, **options: Any
    ) -> Answer:
        """Stop the current turn, or only the one named. The answer is `no_op` if there was none to stop."""
        payload = None if turn_id is None else {"turn_id": turn_id}
        return await self.call(session_id, "interrupt", payload, command_id=command_id, **options)

    async def respond(
        self,
        session_id: str,
        gate_id: str | UUID,
        action: str,
        values: object = None,
        *,
        command_id: str,
        source: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Answer:
        """Answer a gate. The answer is `no_op` if the gate is not open."""
        response = {"gate_id": gate_id, "action": action, "values": values, "source": source}
        return await self.call(session_id, "gate_response", command_id=command_id, gate_response=response, **options)

    async def restore(self, session_id: str, *, command_id: str, **options: Any) -> Answer:
        """Return once a worker has the session loaded. Owed turns start without this."""
        return await self.call(session_id, "restore", command_id=command_id, **options)

    async def events(
        self, session_id: str, *, after: int = 0, since: datetime | None = None
    ) -> AsyncGenerator[Event, None]:
        """The session's events with a sequence above `after`, in order and once each, until the client closes.

        It reads the session's partition from its start. `since` skips whatever was published before that time.
        """
        self._check_open()
        key = members.identity("session_id", str(session_id) if isinstance(session_id, UUID) else session_id).encode()
        if type(after) is not int:
            raise SetupError(f"after must be an event's sequence, which is a whole number, not {after!r}.")
        partition = partition_for(key, await self._producer.partitions("events"))
        since_ms = None if since is None else max(0, int(since.timestamp() * 1000))
        async with aclosing(self._feed.follow(partition, key, since_ms)) as values:
            async for value in values:
                try:
                    event = Event.from_wire(jsontext.load(value))
                    is_new = event.sequence > after
                except (ValueError, KeyError, TypeError):
                    # Not written by a worker.
                    continue
                if is_new:
                    after = event.sequence
                    yield event

    def _check_open(self) -> None:
        if not self._is_open:
            raise SetupError("The client is not open. Use it inside `async with Client(...) as client:`.")

    async def _message(self, record: dict[str, object], pin: bool, partition: int | None) -> Message:
        self._check_open()
        message = _message(record, partition)
        if pin or partition is not None:
            count = await self._producer.partitions("commands")
            if partition is None:
                partition = partition_for(message.key, count)
            elif not 0 <= partition < count:
                raise SetupError(f"{self._topics['commands']} has partitions 0 to {count - 1}, not {partition}.")
        if pin:
            if record.get("lease_epoch") is not None:
                raise ValidationError("lease_epoch", "cannot be given together with pin=True")
            assert partition is not None
            message = _message(record | {"lease_epoch": await self._epoch(partition)}, partition)
        return message

    async def _send(self, message: Message, command_id: str) -> Source:
        identity = spans.identity((message.key or b"").decode(), str(command_id))
        with spans.sending(self._topics["commands"], identity) as span:
            message.headers = spans.to_headers(span)
            try:
                partition, offset = await self._producer.send(message)
            except BrokerUnavailableError:
                partition, offset = await tenacity.AsyncRetrying(**_SEND_RETRIES)(self._producer.send, message)
            source: Source = {"partition": partition, "offset": offset}
            span.set_attributes(spans.place(source))
            return source

    async def _epoch(self, partition: int) -> int:
        """As announced at some moment after this call began. Calls that overlap share one reading."""
        began = time.monotonic()
        async with self._reading_epochs:
            while self._epochs_asked_at < began or partition not in self._epochs:
                if time.monotonic() > began + FIRST_LEASE_SECONDS and partition not in self._epochs:
                    raise SetupError(f"No worker has ever held partition {partition}, so it has no epoch to pin.")
                is_fresh, asked_at = self._epochs_asked_at >= began, time.monotonic()
                for heard in await (self._announcements.news() if is_fresh else self._announcements.up_to_now()):
                    self._epochs[heard.partition] = max(heard.epoch, self._epochs.get(heard.partition, 0))
                self._epochs_asked_at = asked_at
            return self._epochs[partition]


def _message(record: Mapping[str, object], partition: int | None) -> Message:
    raw = encode_command(record)
    session_id = record["session_id"]
    # An id such as a UUID is text only once it is encoded.
    key = (session_id if type(session_id) is str else jsontext.load(raw)["session_id"]).encode()
    return Message("commands", key, raw, (), partition)


def _blocks(blocks: Blocks) -> Sequence[object] | None:
    return [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks or None


def _successful(answer: Answer) -> Answer:
    if answer.type == "rejected":
        raise RejectedError(answer)
    if answer.type == "in_doubt" or answer.outcome == "unknown":
        raise OutcomeUnknownError(answer)
    if answer.disposition_kind == "not_applied":
        raise NotAppliedError(answer)
    if answer.disposition_kind == "refused":
        raise RefusedError(answer)
    return answer
