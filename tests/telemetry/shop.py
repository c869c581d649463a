"""An app with instrumentation of its own."""

import asyncio
import logging
import os
from pathlib import Path

from opentelemetry import trace

from onceward import App, NotApplied, Refuse

FOLDER = Path(os.environ["TEST_FOLDER"])
OWN_COLLECTOR = os.environ.get("TEST_OWN_COLLECTOR")
tracer = trace.get_tracer("shop")
log = logging.getLogger("shop")


def install_meter_provider(url):
    from opentelemetry import metrics
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(f"{url}/v1/metrics"))]))


def install_tracer_provider(url):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": "the-apps-own"}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    trace.set_tracer_provider(provider)


async def lifespan(app):
    if OWN_COLLECTOR:
        install_tracer_provider(OWN_COLLECTOR)
    yield


if OWN_COLLECTOR:
    install_meter_provider(OWN_COLLECTOR)

app = App(os.environ["TEST_APP"], lifespan=lifespan)


def current_trace_id():
    with tracer.start_as_current_span("own work") as span:
        return f"{span.get_span_context().trace_id:032x}"


@app.command("order")
async def order(ctx, payload):
    ctx.state["card"] = payload
    ctx.emit("ordered", payload)
    ctx.send("charge", payload)
    current_trace_id()
    return payload


@app.command("charge")
async def charge(ctx, payload):
    (FOLDER / "charging").touch()
    await asyncio.Event().wait()


@charge.reconcile
async def void_charge(ctx, payload):
    return NotApplied()


@charge.on_settled
def apologise(ctx, payload, answer):
    ctx.send("look", None)


@app.command("look", effects="state")
async def look(ctx, payload):
    await asyncio.sleep(0)
    log.info("Looking at %s.", ctx.command_id)
    return current_trace_id()


@app.command("look_in_thread")
def look_in_thread(ctx, payload):
    log.info("Looking at %s.", ctx.command_id)
    return current_trace_id()


@app.command("fail")
async def fail(ctx, payload):
    raise PermissionError("the handler's own words")


@app.command("refuse")
async def refuse(ctx, payload: int):
    raise Refuse("OUT_OF_STOCK", "the refusal's own words")


@app.turn
async def reply(turn, blocks):
    turn.emit("text", {"trace_id": current_trace_id()})
    raise ConnectionError("the turn's own words")


@app.command("flaky_hook")
async def flaky_hook(ctx, payload):
    pass


@flaky_hook.on_settled
def fail_once(ctx, payload, answer):
    if not (FOLDER / "hooked").exists():
        (FOLDER / "hooked").touch()
        raise LookupError
