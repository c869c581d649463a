"""Sends commands, and waits for their answers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime
from typing import Any, NamedTuple, Self
from uuid import UUID

import tenacity

from onceward_contracts import ValidationError, jsontext, members
from onceward_contracts.records import Message
from onceward_contracts.wire import Answer, Command, Event, Source, command_record, encode_command

from ..errors import (
    BrokerUnavailableError,
    NotAppliedError,
    OutcomeUnknownError,
    RefusedError,
    RejectedError,
    SetupError,
    StillPendingError,
)
from ..kafka import spans, topics
from ..kafka.connection import Connection
from ..kafka.follow.announcements import Announcements, Epochs
from ..kafka.follow.feed import Feed
from ..kafka.follow.reader import Reader, Record
from ..kafka.follow.tail import Tail
from ..kafka.produce import Producer, partition_for
from ..runtime.per_loop import PerLoop
from ..settings import Settings

Id = str | UUID
# Text stands for one block of the type "text".
Blocks = str | Sequence[object]

SEND_TRIES = 3
_SEND_RETRIES: dict[str, Any] = {
    "stop": tenacity.stop_after_attempt(SEND_TRIES - 1),
    "wait": tenacity.wait_random(0.1, 0.5),
    "retry": tenacity.retry_if_exception_type(BrokerUnavailableError),
    "reraise": True,
}


class _Link(NamedTuple):
    """A client's connections on one event loop. Each connects when it is first used."""

    producer: Producer
    answers: Tail
    epochs: Epochs
    feed: Feed


class Client:
    """Use as `async with Client("billing", bootstrap=...) as client`. Any setting may be given by name.

    Once it is open, any task, thread's event loop or forked process may use it.
    """

    def __init__(self, app: str, settings: Settings | None = None, **changes: Any) -> None:
        settings = Settings(**changes) if settings is None else settings.with_changes(**changes)
        self._topics = settings.topics(app)
        self._connection = Connection(settings)
        self._links = PerLoop("client", self._linked)

    async def __aenter__(self) -> Self:
        await self._connection.check()
        await topics.require(
            self._connection,
            [self._topics["commands"]],
            "Check the app's name; its first worker creates the topics.",
        )
        await self._links.enter()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._links.leave()

    @asynccontextmanager
    async def _linked(self) -> AsyncIterator[_Link]:
        connection, names = self._connection, self._topics
        producer, answers = Producer(connection, names), Tail(Reader(connection, names["settlements"]), None, _answer)
        announcements, feed = Announcements(connection, names["leases"]), Feed(connection, names["events"])
        try:
            yield _Link(producer, answers, Epochs(announcements), feed)
        finally:
            await asyncio.gather(producer.close(), answers.close(), announcements.close(), feed.close())

    async def send(
        self,
        session_id: Id,
        kind: str,
        payload: object = None,
        *,
        command_id: Id,
        pin: bool = False,
        partition: int | None = None,
        **wire_members: object,
    ) -> Source:
        """Return once the broker has the command. Use the same `command_id` whenever you repeat it.

        `pin=True` ties it to the epoch last announced for its partition. Any other member of the wire
        format, such as `metadata` or `start_by`, may be given by name.
        """
        link, record = await self._links.get(), command_record(session_id, command_id, kind, payload, wire_members)
        return await self._send(link, *await self._message(link, record, pin, partition))

    async def send_many(self, commands: Iterable[Mapping[str, object]]) -> int:
        """Send commands in their wire form, in order and in batches. None is sent unless all are valid."""
        link = await self._links.get()
        messages = [_message(*encode_command(record), None) for record in commands]
        count = len(messages)
        with spans.sending(self._topics["commands"], {"messaging.batch.message_count": count}) as span:
            headers = spans.to_headers(span)
            for message in messages:
                message.headers = headers
            await tenacity.AsyncRetrying(**_SEND_RETRIES)(link.producer.publish, messages)
        return count

    async def call(
        self,
        session_id: Id,
        kind: str,
        payload: object = None,
        *,
        command_id: Id,
        timeout: float = 30,
        pin: bool = False,
        partition: int | None = None,
        **wire_members: object,
    ) -> Answer:
        """Send, and return the answer if it is `applied` or `no_op`. Any other raises its own `CallError`."""
        link, record = await self._links.get(), command_record(session_id, command_id, kind, payload, wire_members)
        message, command = await self._message(link, record, pin, partition)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await link.answers.start()
                with link.answers.subscribe(message.key, command.command_id) as answers:
                    source = await self._send(link, message, command)
                    async for answer in answers:
                        # Only the answer to this very delivery can say whether it was rejected.
                        if answer.source == source:
                            return _successful(answer)
        raise StillPendingError(command.session_id, command.command_id, timeout)

    async def create(self, session_id: Id, blocks: Blocks = (), *, command_id: Id, **options: Any) -> Answer:
        """Begin a session, with a first message if given. This and the next four take `call`'s options."""
        return await self.call(session_id, "create", command_id=command_id, blocks=_blocks(blocks), **options)

    async def input(self, session_id: Id, blocks: Blocks, *, command_id: Id, **options: Any) -> Answer:
        """Return once the session durably owes a turn for this message. The result has its `turn_id`."""
        return await self.call(session_id, "input", command_id=command_id, blocks=_blocks(blocks), **options)

    async def interrupt(self, session_id: Id, turn_id: Id | None = None, *, command_id: Id, **options: Any) -> Answer:
        """Stop the current turn, or only the one named. The answer is `no_op` if there was none to stop."""
        payload = None if turn_id is None else {"turn_id": turn_id}
        return await self.call(session_id, "interrupt", payload, command_id=command_id, **options)

    async def respond(
        self,
        session_id: Id,
        gate_id: Id,
        action: str,
        values: object = None,
        *,
        command_id: Id,
        source: Mapping[str, str] | None = None,
        **options: Any,
    ) -> Answer:
        """Answer a gate. The answer is `no_op` if the gate is not open."""
        response = {"gate_id": gate_id, "action": action, "values": values, "source": source}
        return await self.call(session_id, "gate_response", command_id=command_id, gate_response=response, **options)

    async def restore(self, session_id: Id, *, command_id: Id, **options: Any) -> Answer:
        """Return once a worker has the session loaded. Owed turns start without this."""
        return await self.call(session_id, "restore", command_id=command_id, **options)

    async def events(
        self, session_id: Id, *, after: int = 0, since: datetime | None = None
    ) -> AsyncGenerator[Event, None]:
        """The session's events with a sequence above `after`, in order and once each, until the client closes.

        It reads the session's partition from its start. `since` skips whatever was published before that time.
        """
        link, key = await self._links.get(), members.text_id("session_id", session_id).encode()
        if type(after) is not int:
            raise SetupError(f"after must be an event's sequence, which is a whole number, not {after!r}.")
        partition = partition_for(key, await link.producer.partitions("events"))
        since_ms = 0 if since is None else max(0, int(since.timestamp() * 1000))
        async with aclosing(link.feed.follow(partition, key, since_ms)) as values:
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

    async def _message(
        self, link: _Link, record: dict[str, object], pin: bool, partition: int | None
    ) -> tuple[Message, Command]:
        raw, command = encode_command(record)
        if pin and command.lease_epoch is not None:
            raise ValidationError("lease_epoch", "cannot be given together with pin=True")
        if pin or partition is not None:
            count = await link.producer.partitions("commands")
            if partition is None:
                partition = partition_for(command.session_id.encode(), count)
            elif not 0 <= partition < count:
                raise SetupError(f"{self._topics['commands']} has partitions 0 to {count - 1}, not {partition}.")
            if pin:
                # From the bytes, since the caller's objects may have changed meanwhile.
                epoch = await link.epochs.of(partition)
                raw, command = encode_command(jsontext.parse_digits(raw) | {"lease_epoch": epoch})
        return _message(raw, command, partition), command

    async def _send(self, link: _Link, message: Message, command: Command) -> Source:
        with spans.sending(self._topics["commands"], spans.identity(command.session_id, command.command_id)) as span:
            message.headers = spans.to_headers(span)
            try:
                partition, offset = await link.producer.send(message)
            except BrokerUnavailableError:
                partition, offset = await tenacity.AsyncRetrying(**_SEND_RETRIES)(link.producer.send, message)
            source: Source = {"partition": partition, "offset": offset}
            span.set_attributes(spans.place(partition, offset))
            return source


def _message(raw: bytes, command: Command, partition: int | None) -> Message:
    return Message("commands", command.session_id.encode(), raw, (), partition)


def _answer(record: Record) -> tuple[str | None, Answer]:
    answer = Answer.from_wire(jsontext.load(record.value or b""))
    return answer.command_id, answer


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
