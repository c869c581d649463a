"""One order followed from its producer, through a worker that is killed, to the closure that another writes."""

import signal

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.rig import eventually
from tests.telemetry.receiver import exporting_to

SHOP = "tests.telemetry.shop:app"
CARD = "4111-1111-1111-1111"


def trace_id_of(record):
    return dict(record.headers())["traceparent"].decode().split("-")[1]


async def follow_an_order_through_a_crash(rig, receiver, endpoint, monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{endpoint}/v1/traces")))
    # The real one can be set only once, and other tests share this process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    await rig.create_topics()
    doomed = rig.spawn("run", SHOP, env=exporting_to(endpoint))
    async with rig.client() as client:
        with provider.get_tracer("web").start_as_current_span("checkout") as checkout:
            source = await client.send("order-17", "order", CARD, command_id="order-1")
    trace_id = f"{checkout.get_span_context().trace_id:032x}"

    async def span(name, parent, **fields):
        return await receiver.one(name=name, trace_id=trace_id, parent_id=parent.id, **fields)

    commands = f"{rig.name}.commands"
    sent = await span(f"send {commands}", await receiver.one(name="checkout"), kind="PRODUCER")
    process = await span(f"process {commands}", sent, kind="CONSUMER", service=rig.name)
    record = {
        "messaging.system": "kafka",
        "messaging.destination.name": commands,
        "messaging.destination.partition.id": str(source["partition"]),
        "messaging.kafka.offset": source["offset"],
        "messaging.kafka.message.key": "order-17",
        "messaging.message.id": "order-1",
    }
    assert sent.attributes == record | {"messaging.operation.name": "send", "messaging.operation.type": "send"}
    assert process.attributes == record | {
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.consumer.group.name": rig.name,
        "onceward.command.kind": "order",
        "onceward.lease.epoch": 1,
        "onceward.disposition": "applied",
        "onceward.outcome": "succeeded",
    }
    await span("prefix", process)
    assert process.events == ["committed", "answered"]
    await span("own work", await span("handler order", process))

    await eventually((rig.folder / "charging").exists)
    (prefix,) = await eventually(lambda: [s for s in receiver.find(name="prefix") if s.parent_id != process.id])
    await doomed.stop(signal.SIGKILL)
    successor = rig.spawn("run", SHOP, env=exporting_to(endpoint, OTEL_SERVICE_NAME="successor"))

    closure = await receiver.one(name="recover charge", trace_id=trace_id, service="successor")
    assert closure.parent_id == prefix.parent_id
    assert closure.attributes["onceward.disposition"] == "not_applied"
    assert closure.attributes["onceward.basis"] == "reconcile"
    assert closure.attributes["onceward.lease.epoch"] == 2
    for name in ("reconcile", "on_settled"):
        await span(name, closure)
    assert closure.events == ["committed", "answered"]
    await receiver.one(name="handler look", trace_id=trace_id, service="successor")

    await rig.read(at_least=3)
    assert await successor.stop() == 0
    for topic in ("commands", "settlements", "events"):
        assert {trace_id_of(record) for record in rig.records(topic)} == {trace_id}
    assert {span.trace_id for span in receiver.spans} == {trace_id}
    assert CARD.encode() not in receiver.raw
    assert CARD not in doomed.log + successor.log
