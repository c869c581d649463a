"""Runs an app's decoder over records, and turns what it gives into messages."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onceward_contracts import ValidationError, answers, members
from onceward_contracts.endings import HandlerTimedOutError
from onceward_contracts.invocation import Refuse, Retry
from onceward_contracts.problem import OncewardError, WireError
from onceward_contracts.records import Envelope, Message, Origin
from onceward_contracts.runs import read_headers
from onceward_contracts.wire import encode_command

from ..api.source import SourceRecord
from ..core.engine import Program
from ..core.invoke import Callee, Invoker, Raised, call_now

DECODE_SECONDS = 60


@dataclass(eq=False)
class DecoderFailedError(OncewardError):
    code = "DECODER_FAILED"
    exception: str

    def prose(self) -> str:
        return f"The app's decoder raised {self.exception} on this record. The worker's log has the traceback."


@dataclass(slots=True)
class Decoded:
    """A record, as a command to forward, a rejection, a skip (no messages), or a wish to see it again later."""

    record: SourceRecord
    messages: Sequence[Message] = ()
    is_command: bool = False
    # Why it is rejected, unless the decoder meant to refuse it.
    failure: BaseException | None = None
    retry_after: float | None = None


class Decoder:
    def __init__(self, callee: Callee, program: Program) -> None:
        self._callee = callee
        self._handlers = program.handlers

    async def decode(self, records: Sequence[SourceRecord]) -> list[Decoded]:
        """In order, and no further than the first record that is to be tried again."""
        if self._callee.in_thread:
            results = await asyncio.to_thread(_call_each, self._callee.function, records)
        else:
            results = await _await_each(self._callee, records)
        return [await self._judge(record, result) for record, result in zip(records, results, strict=False)]

    async def _judge(self, record: SourceRecord, result: Any) -> Decoded:
        if result is None:
            return Decoded(record)
        if type(result) is not Raised:
            try:
                session_id, raw = await self._checked(result)
            except OncewardError as error:
                result = Raised(error)
            else:
                return Decoded(record, [answers.forward(session_id.encode(), _envelope(record, raw), None)], True)
        cause = result.error
        if isinstance(cause, Retry):
            return Decoded(record, retry_after=cause.after)
        rejection = answers.rejected(_envelope(record, record.value), _published(cause))
        return Decoded(record, rejection, failure=None if isinstance(cause, Refuse) else cause)

    async def _checked(self, result: object) -> tuple[str, bytes]:
        """Judged here as the worker would judge it, since only here are the original bytes at hand."""
        if not isinstance(result, Mapping):
            raise ValidationError("command", f"must be record.command(...) or None, not {type(result).__name__}")
        raw, command = encode_command(result)
        if command.lease_epoch is not None:
            raise ValidationError("lease_epoch", "cannot be set by a decoder, since the source has no leases")
        if command.kind not in self._handlers:
            raise members.unknown_kind(command.kind, self._handlers)
        await self._handlers[command.kind].argument(command, Envelope(raw))
        return command.session_id, raw


def _call_each(function: Callable[[SourceRecord], Any], records: Sequence[SourceRecord]) -> list[Any]:
    results = []
    for record in records:
        results.append(result := call_now(function, record))
        if _asks_for_retry(result):
            break
    return results


async def _await_each(callee: Callee, records: Sequence[SourceRecord]) -> list[Any]:
    """In a task apart, so that no cancellation that the decoder causes can pass for the relay's own end."""
    results: list[Any] = []
    is_over = False
    invoker = Invoker(None, asyncio.get_running_loop().time, lambda: is_over)

    async def call_each() -> None:
        for record in records:
            results.append(result := await invoker.call(callee, (record,), DECODE_SECONDS))
            if _asks_for_retry(result):
                break

    calling = asyncio.create_task(call_each())
    try:
        await asyncio.wait([calling])
    finally:
        is_over = True
        calling.cancel()
    return results


def _asks_for_retry(result: object) -> bool:
    return type(result) is Raised and isinstance(result.error, Retry)


def _envelope(record: SourceRecord, raw: bytes | None) -> Envelope:
    envelope = Envelope(raw, record.key)
    if record.headers:
        read_headers(record.headers, envelope)
    envelope.source = Origin(record.partition, record.offset, record.topic)
    return envelope


def _published(error: BaseException) -> WireError:
    if isinstance(error, HandlerTimedOutError):
        error = TimeoutError()
    return answers.stated(error) or DecoderFailedError(type(error).__name__).to_wire()
