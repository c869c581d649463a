"""Real workers, exporting to an OTLP receiver."""

import json
import secrets

from tests.rig import eventually
from tests.telemetry.crash import CARD, SHOP, follow_an_order_through_a_crash, trace_id_of
from tests.telemetry.receiver import exporting_to, plain


def record(command_id, kind="look", payload=None, traceparent=None, session_id="s", **members):
    command = {"session_id": session_id, "command_id": command_id, "command_kind": kind, "payload": payload}
    headers = [("traceparent", traceparent), ("tracestate", "vendor=kept")] if traceparent else None
    return {"key": session_id, "value": json.dumps(command | members), "headers": headers}


def traceparent(trace_id, sampled=True):
    return f"00-{trace_id}-{secrets.token_hex(8)}-0{int(sampled)}"


async def answer_all(rig, records, env):
    """Have a worker answer these and stop. Returns its log, and the settlement records by command id."""
    await rig.create_topics()
    rig.produce(records)
    worker = rig.spawn("run", SHOP, env=env)
    await rig.read(at_least=len(records))
    assert await worker.stop() == 0
    settlements = {json.loads(each.value())["command_id"]: each for each in rig.records("settlements")}
    return [json.loads(line) for line in worker.log.splitlines()], settlements


async def test_one_trace_runs_from_the_producer_to_a_closure_after_sigkill(rig, receiver, monkeypatch):
    await follow_an_order_through_a_crash(rig, receiver, receiver.url, monkeypatch)


async def test_interleaved_traces_keep_apart_whether_sampled_or_not(rig, receiver):
    # Each command's id is its trace's.
    sampled = {secrets.token_hex(16): number % 3 > 0 for number in range(120)}
    records = [
        record(name, ("look", "look_in_thread")[n % 2], None, traceparent(name, sampled[name]), f"s{n % 7}")
        for n, name in enumerate(sampled)
    ]
    records[40:40] = [record(f"bare-{n}", session_id=f"s{n}") for n in range(7)]
    env = exporting_to(receiver.url, OTEL_TRACES_SAMPLER="parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG="0")
    log, settlements = await answer_all(rig, records, env)

    logged = {line["message"]: line["trace_id"] for line in log if line["logger"] == "shop"}
    for name, is_sampled in sampled.items():
        settlement = settlements[name]
        assert json.loads(settlement.value())["result"] == logged[f"Looking at {name}."] == name
        assert trace_id_of(settlement) == name
        headers = dict(settlement.headers())
        assert (headers["traceparent"][-1:], headers["tracestate"]) == (b"%d" % is_sampled, b"vendor=kept")
        assert len(receiver.find(name="own work", trace_id=name)) == is_sampled
    # A command with no context inherits none from the one before it.
    assert len({logged[f"Looking at bare-{n}."] for n in range(7)} - sampled.keys()) == 7
    assert not any(settlements[f"bare-{n}"].headers() for n in range(7))
    assert {span.trace_id for span in receiver.spans} == {name for name in sampled if sampled[name]}


async def test_with_no_exporter_the_context_is_passed_on_and_no_sdk_is_loaded(rig):
    sent = record("c", traceparent=traceparent(secrets.token_hex(16)))
    await rig.create_topics()
    rig.produce([sent])
    worker = rig.spawn("run", SHOP, env={"PYTHONPROFILEIMPORTTIME": "1"})
    await rig.read(at_least=1)
    assert [(name, value.decode()) for name, value in rig.records("settlements")[0].headers()] == sent["headers"]
    assert "onceward.core.executor" in worker.log
    assert not any(library in worker.log for library in ("opentelemetry.sdk", "aiohttp", "prometheus_client"))


async def test_spans_tell_failures_apart_and_quote_nothing(rig, receiver):
    names = ("failed", "refused", "mistyped", "twice", "again", "null", "hooked", "chat", "cut")
    ids = {name: secrets.token_hex(16) for name in names}
    records = [
        record("failed", "fail", CARD, traceparent(ids["failed"])),
        record("refused", "refuse", 1, traceparent(ids["refused"])),
        record("mistyped", "refuse", CARD, traceparent(ids["mistyped"])),
        record("twice", traceparent=traceparent(ids["twice"])),
        record("twice", traceparent=traceparent(ids["again"])),
        {"value": None, "headers": [("traceparent", traceparent(ids["null"])), ("tracestate", None)]},
        {"value": None},
        record("garbled\x00\x1b", traceparent=b"\xff" * 55),
        record("hooked", "flaky_hook", None, traceparent(ids["hooked"]), "hooked"),
        record("chat", "input", None, traceparent(ids["chat"]), "chat", blocks=[{"type": "text", "text": CARD}]),
        record("cut", "charge", None, traceparent(ids["cut"]), "cut"),
    ]
    await rig.create_topics()
    rig.produce(records)
    worker = rig.spawn("run", SHOP, env=exporting_to(receiver.url), drain_seconds=0)
    await rig.read(at_least=len(records) - 1)
    retried = await receiver.one(name="recover flaky_hook", trace_id=ids["hooked"])
    turn = await receiver.one(name="turn input", trace_id=ids["chat"])
    await eventually((rig.folder / "charging").exists)
    assert await worker.stop() == 0

    def facts(name, span=f"process {rig.name}.commands", **fields):
        (found,) = receiver.find(name=span, trace_id=ids[name], **fields)
        assert found.failed == ("error.type" in found.attributes)
        return found.attributes

    assert facts("failed")["error.type"] == facts("failed", "handler fail")["error.type"] == "PermissionError"
    assert facts("failed")["onceward.outcome"] == "unknown"
    assert "error.type" not in facts("refused")
    assert facts("refused")["onceward.error.code"] == "OUT_OF_STOCK"
    answers = {answer["command_id"]: answer for answer in await rig.read()}
    assert facts("mistyped")["error.type"] == answers["mistyped"]["error"]["code"]
    assert facts("again")["onceward.duplicate"]
    assert not receiver.find(name="handler look", trace_id=ids["again"])
    assert facts("hooked", "on_settled", failed=True)["error.type"] == "LookupError"
    assert facts("hooked", "on_settled", parent_id=retried.id) == {}
    assert facts("chat", id=turn.parent_id)["onceward.disposition"] == "applied"
    assert turn.attributes["error.type"] == "ConnectionError"
    (turns_code,) = receiver.find(name="handler turn", parent_id=turn.id)
    assert receiver.find(name="own work", parent_id=turns_code.id)
    assert facts("cut")["error.type"] == facts("cut", "handler charge")["error.type"] == "CancelledError"
    assert [s.parent_id for s in receiver.spans if s.attributes.get("messaging.message.id") == "garbled\x00\x1b"] == [
        ""
    ]
    assert ids["null"] in [trace_id_of(each) for each in rig.records("settlements") if each.headers()]

    assert b"own words" not in receiver.raw
    assert CARD not in worker.log + receiver.raw.decode("latin-1")
    (failure,) = [line for line in map(json.loads, worker.log.splitlines()) if "'fail' handler" in line["message"]]
    assert failure["trace_id"] == ids["failed"]
    assert "the handler's own words" in failure["exception"]


async def test_providers_that_the_app_installs_at_import_or_in_its_lifespan_are_used(rig, receiver):
    # Variables that Onceward would refuse are the app's to read once it has providers of its own.
    env = exporting_to(receiver.url, OTEL_TRACES_EXPORTER="the-apps-own", OTEL_METRICS_EXPORTER="the-apps-own")
    await answer_all(rig, [record("c")], env | {"TEST_OWN_COLLECTOR": receiver.url})
    assert len(receiver.find(name="handler look")) == 1
    assert {span.service for span in receiver.spans} == {"the-apps-own"}
    assert sum(point.as_int for point in receiver.metrics["onceward.commands"].sum.data_points) == 1


async def test_the_last_spans_and_metrics_are_exported_at_shutdown(rig, receiver):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    await answer_all(rig, [record(f"c{number}") for number in range(5)], env)
    assert len(receiver.find(name="handler look")) == 5
    counts = [
        (plain(p.attributes), p.as_int) for p in receiver.metrics["onceward.commands"].sum.data_points if p.as_int
    ]
    assert counts == [({"app": rig.name, "kind": "look", "disposition": "applied"}, 5)]
    assert [point.count for point in receiver.metrics["onceward.handler.duration"].histogram.data_points] == [5]
    assert [point.as_int for point in receiver.metrics["onceward.doubts"].gauge.data_points] == [0]


async def test_dead_and_hanging_collectors_hold_up_neither_commands_nor_shutdown(rig, refusing, hanging):
    # Exports that outlast the test, and far more spans than the queue holds.
    env = exporting_to(f"http://{hanging}", OTEL_METRICS_EXPORTER="otlp", OTEL_EXPORTER_OTLP_TIMEOUT="3600")
    env |= {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://{refusing}", "OTEL_METRIC_EXPORT_INTERVAL": "100"}
    rig.options["drain_seconds"] = 5
    # Past its budget a worker ends itself, with another status than 0.
    log, settlements = await answer_all(rig, [record(f"c{number}") for number in range(1000)], env)
    assert len(settlements) == 1000
    assert any("did not take the last telemetry" in line["message"] for line in log)
    assert sum("Queue full" in line["message"] for line in log) < 20
