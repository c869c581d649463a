"""The spans of a delivery, a turn, or a step of recovery. They hold ids and codes, and never a value."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, trace

from onceward_contracts.problem import OncewardError, clip
from onceward_contracts.records import Attempt, Envelope, Record
from onceward_contracts.wire import Command, Headers

from ..core.ports import Result
from ..kafka import spans
from ..kafka.broker import KafkaBroker
from .sampling import CarriedSpan, Gate, carried


class Tracing:
    def __init__(self, tracer: trace.Tracer, broker: KafkaBroker) -> None:
        self.tracer = tracer
        self._commands = broker.topics["commands"]
        self._consumer = spans.operation("process", self._commands) | {"messaging.consumer.group.name": broker.group}
        gate = Gate(tracer)
        self.drops, self._root_tracer = gate.drops, gate.root_tracer

    @contextmanager
    def carrying(self) -> Iterator[None]:
        """Tasks that are started inside this see their command's context as current."""
        token = context.attach(trace.set_span_in_context(CarriedSpan()))
        try:
            yield
        finally:
            context.detach(token)

    def begin(self, operation: str, command: Command, envelope: Envelope, epoch: int) -> "CommandSpan | None":
        headers, source = envelope.trace, envelope.source
        attributes = spans.identity(command.session_id, command.command_id)
        attributes |= {"onceward.command.kind": clip(command.kind), "onceward.lease.epoch": epoch}
        name, kind = f"{operation} {clip(command.kind)}", trace.SpanKind.INTERNAL
        if operation == "process":
            name, kind = f"process {self._commands}", trace.SpanKind.CONSUMER
            attributes |= self._consumer | (spans.place(source.partition, source.offset) if source else {})
        tracer = self.tracer if headers else self._root_tracer
        span = tracer.start_span(name, spans.from_headers(headers), kind, attributes)
        own_headers = spans.to_headers(span)
        carried.set(own_headers)
        return CommandSpan(self, span, own_headers, operation, command) if span.is_recording() else None


class CommandSpan:
    def __init__(self, tracing: Tracing, span: trace.Span, headers: Headers, operation: str, command: Command) -> None:
        self.trace = headers
        self._tracing = tracing
        self._span = span
        self._inside = trace.set_span_in_context(span, context.Context())
        self._operation = operation
        self._kind = "turn" if operation == "turn" else command.kind
        self._phase: trace.Span | None = None
        self._result: Result = None
        self._duplicate = False
        self._staged_ns = self._committed_ns = 0

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        name = f"handler {self._kind}" if name == "handler" else name
        phase = self._phase = self._tracing.tracer.start_span(name, self._inside)
        token = context.attach(trace.set_span_in_context(phase))
        try:
            yield
        except asyncio.CancelledError:
            # Its lease has ended, so no commit will come to end the whole.
            self.failed("CancelledError")
            phase.end()
            self.end()
            raise
        finally:
            self._phase = None
            context.detach(token)
            if phase.is_recording():
                phase.end()

    def failed(self, error_type: str) -> None:
        for span in (self._phase, self._span):
            if span is not None and span.is_recording():
                spans.mark_failed(span, error_type)

    def staged(self, result: Result, duplicate: bool) -> None:
        self._result, self._duplicate, self._staged_ns = result, duplicate, time.time_ns()

    def committed(self) -> None:
        self._committed_ns = time.time_ns()

    def end(self) -> None:
        if not self._span.is_recording():
            return
        if self._committed_ns:
            # Events, since nothing nests under these steps, and two more spans would nearly double the cost.
            seconds = (self._committed_ns - (self._staged_ns or self._committed_ns)) / 1e9
            self._span.add_event("committed", {"onceward.commit.seconds": seconds}, self._committed_ns)
            if self._is_answered():
                self._span.add_event("answered")
            self._describe_result()
        self._span.end()

    def _is_answered(self) -> bool:
        result = self._result
        if isinstance(result, Attempt):
            return result.doubt_announced and self._operation in ("process", "recover")
        return result is not None and self._operation != "turn"

    def _describe_result(self) -> None:
        result, attributes = self._result, spans.Attributes()
        if isinstance(result, Record):
            attributes = {"onceward.disposition": result.disposition or "none", "onceward.outcome": result.outcome}
            if result.basis is not None:
                attributes["onceward.basis"] = result.basis.word_of
        elif isinstance(result, Attempt):
            attributes = {"onceward.waits_for": "resolution" if result.doubt_announced else "retry"}
        elif result is not None:
            self.failed(result.code if isinstance(result, OncewardError) else type(result).__name__)
        if isinstance(result, Record | Attempt) and result.error is not None:
            attributes["onceward.error.code"] = clip(result.error["code"])
        if self._duplicate:
            attributes["onceward.duplicate"] = True
        self._span.set_attributes(attributes)
