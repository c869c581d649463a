"""What makes an unsampled command cheap: the SDK takes about as long to drop a span as a command takes in all."""

import copy
from contextvars import ContextVar
from functools import lru_cache
from random import getrandbits, randrange
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import Tracer, sampling
from opentelemetry.sdk.trace.id_generator import IdGenerator

from onceward_contracts.wire import Headers

from ..kafka import spans

# The SDK samples a trace if the low 64 bits of its id are below a bound.
ALL = 2**64

# The running command's context, unparsed: its headers, or with none the low bits of a trace id of its own.
carried: ContextVar[Headers | int] = ContextVar("onceward_trace", default=())


class CarriedSpan(trace.NonRecordingSpan):
    """Current throughout the worker, and parses `carried` only for someone who asks.

    So an unsampled handler's own spans are dropped with it, and its calls and logs still name its trace.
    """

    def __init__(self) -> None:
        super().__init__(trace.INVALID_SPAN_CONTEXT)

    def get_span_context(self) -> trace.SpanContext:
        return _parsed(carried.get())


@lru_cache(maxsize=1024)
def _parsed(context: Headers | int) -> trace.SpanContext:
    if isinstance(context, int):
        return trace.SpanContext(context * ALL + context, context, is_remote=True)
    return trace.get_current_span(spans.from_headers(context)).get_span_context()


class Gate:
    """Drops what the tracer's sampler is sure to drop. With a sampler that it does not know, it drops nothing."""

    def __init__(self, tracer: trace.Tracer) -> None:
        sampler: Any = tracer.sampler if type(tracer) is Tracer else None
        is_parent_based = _decides_as(sampler, sampling.ParentBased)
        self._root, sampled, unsampled = (
            _bound(getattr(sampler, delegate, None) if is_parent_based else sampler)
            for delegate in ("_root", "_remote_parent_sampled", "_remote_parent_not_sampled")
        )
        # By the end of a traceparent, the least trace id that is dropped. Hex compares as its number does.
        self._dropped_from = {
            b"-%02x" % flags: b"%016x" % bound
            for flags, bound in enumerate((unsampled, sampled, unsampled, sampled))
            if bound < ALL
        }
        # For a root that has passed the gate, and must not face the same odds a second time.
        self.root_tracer = tracer
        if isinstance(tracer, Tracer) and self._root < ALL:
            self.root_tracer = copy.copy(tracer)
            self.root_tracer.id_generator = _SampledIds(tracer.id_generator, self._root)

    def drops(self, headers: Headers) -> bool:
        """If so, the command's context has also been made current."""
        if not headers:
            if (low_bits := getrandbits(64)) < self._root:
                return False
            carried.set(low_bits)
            return True
        for name, value in headers:
            if name == "traceparent" and (least := self._dropped_from.get(value[52:])) and value[19:35] >= least:
                carried.set(headers)
                return True
        return False


def _decides_as(sampler: object, known: type[sampling.Sampler]) -> bool:
    return getattr(type(sampler), "should_sample", None) is known.should_sample


def _bound(sampler: Any) -> int:
    if _decides_as(sampler, sampling.TraceIdRatioBased):
        return int(sampler.bound)
    if _decides_as(sampler, sampling.StaticSampler) and not sampler.should_sample(None, 0, "").decision.is_recording():
        return 0
    return ALL


class _SampledIds(IdGenerator):
    def __init__(self, ids: IdGenerator, bound: int) -> None:
        self._ids = ids
        self._bound = bound

    def generate_span_id(self) -> int:
        return self._ids.generate_span_id()

    def generate_trace_id(self) -> int:
        return self._ids.generate_trace_id() // ALL * ALL + randrange(self._bound)

    def is_trace_id_random(self) -> bool:
        return self._ids.is_trace_id_random()
