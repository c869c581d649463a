"""The gate drops what the SDK's sampler would drop, and nothing else."""

import contextvars
import random

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import (
    ALWAYS_OFF,
    ALWAYS_ON,
    DEFAULT_OFF,
    DEFAULT_ON,
    ParentBased,
    ParentBasedTraceIdRatio,
    TraceIdRatioBased,
)

from onceward.kafka.spans import from_headers
from onceward.telemetry.sampling import Gate


def tracer_with(sampler):
    return TracerProvider(sampler, shutdown_on_exit=False).get_tracer("test")


def drops(gate, headers):
    return contextvars.Context().run(gate.drops, headers)


def contexts():
    draw = random.Random(1).getrandbits
    for number in range(400):
        traceparent = ("traceparent", b"00-%032x-%016x-%02x" % (draw(128), draw(64), number % 4))
        yield (("tracestate", b"a=b"), traceparent) if number % 3 else (traceparent,)


@pytest.mark.parametrize(
    "sampler",
    [
        ALWAYS_ON,
        ALWAYS_OFF,
        DEFAULT_ON,
        DEFAULT_OFF,
        TraceIdRatioBased(0.3),
        TraceIdRatioBased(1),
        ParentBasedTraceIdRatio(0.3),
        ParentBased(ALWAYS_ON, remote_parent_sampled=TraceIdRatioBased(0.5), remote_parent_not_sampled=ALWAYS_ON),
    ],
    ids=lambda sampler: sampler.get_description(),
)
def test_a_producers_context_is_judged_as_the_sampler_judges_it(sampler):
    tracer = tracer_with(sampler)
    gate = Gate(tracer)
    for headers in contexts():
        assert drops(gate, headers) != tracer.start_span("s", from_headers(headers)).is_recording()


@pytest.mark.parametrize("sampler", [TraceIdRatioBased(0.1), ParentBasedTraceIdRatio(0.1)])
def test_roots_face_the_ratio_once(sampler):
    gate = Gate(tracer_with(sampler))
    # Ten standard deviations either way.
    assert 1570 < sum(not drops(gate, ()) for _ in range(20_000)) < 2430
    assert all(gate.root_tracer.start_span("s").is_recording() for _ in range(100))


def test_a_sampler_of_the_apps_own_is_always_asked():
    class KeepsRefunds(ParentBased):
        def should_sample(self, context, trace_id, name, *rest):
            return (ALWAYS_ON if "refund" in name else ALWAYS_OFF).should_sample(context, trace_id, name)

    gate = Gate(tracer_with(KeepsRefunds(ALWAYS_OFF)))
    assert not any(drops(gate, headers) for headers in [(), *contexts()])
