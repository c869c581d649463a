"""OpenTelemetry's conventions for Kafka: a span's attributes, and its context as a record's headers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from onceward_contracts.wire import Headers

Attributes = dict[str, Any]

# The wire format names these headers, whatever OTEL_PROPAGATORS says.
_W3C = TraceContextTextMapPropagator()


def to_headers(span: trace.Span) -> Headers:
    if not span.get_span_context().is_valid:
        return ()
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, trace.set_span_in_context(span))
    return tuple((name, value.encode()) for name, value in carrier.items())


def from_headers(headers: Headers) -> Context:
    """An empty context if they are missing or malformed."""
    return _W3C.extract({name: value.decode("latin-1") for name, value in headers})


def installed_tracer() -> trace.Tracer | None:
    """Our tracer on the process's provider, or `None` while tracing is off."""
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else _tracer_of(provider)


@cache
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    tracer = provider.get_tracer("onceward", version("onceward"))
    return None if isinstance(tracer, trace.NoOpTracer) else tracer


def operation(name: str, topic: str) -> Attributes:
    return {
        "messaging.system": "kafka",
        "messaging.operation.name": name,
        "messaging.operation.type": name,
        "messaging.destination.name": topic,
    }


def identity(session_id: str, command_id: str) -> Attributes:
    return {"messaging.kafka.message.key": session_id, "messaging.message.id": command_id}


def place(partition: int, offset: int) -> Attributes:
    return {"messaging.destination.partition.id": str(partition), "messaging.kafka.offset": offset}


def mark_failed(span: trace.Span, error_type: str) -> None:
    """An exception's text may hold secrets, so a span gets only its type."""
    span.set_attribute("error.type", error_type)
    span.set_status(trace.StatusCode.ERROR)


@contextmanager
def sending(topic: str, attributes: Attributes) -> Iterator[trace.Span]:
    """The span whose context the records carry: a new one if tracing is on, and else the caller's, untouched."""
    tracer = installed_tracer()
    if tracer is None:
        yield trace.NonRecordingSpan(trace.get_current_span().get_span_context())
        return
    span = tracer.start_span(f"send {topic}", None, trace.SpanKind.PRODUCER, operation("send", topic) | attributes)
    try:
        yield span
    except BaseException as error:
        mark_failed(span, type(error).__name__)
        raise
    finally:
        span.end()
