"""What /metrics serves, set against what was really done."""

import asyncio
import re

from onceward import App, Failure, NoOp, Refuse
from onceward.kafka.broker import KafkaBroker
from onceward.turns.records import INPUT
from onceward_journal import open_journal
from tests.rig import ROOT
from tests.telemetry.crash import SHOP
from tests.telemetry.port import Port


def troubled_app(name):
    app = App(name)

    @app.command("work", effects="state")
    async def work(ctx, how: str):
        if how == "refuse":
            raise Refuse("NO", "No.")
        await asyncio.sleep(0.03 if how == "slowly" else 0)
        return NoOp() if how == "idly" else None

    @app.command("vanish")
    async def vanish(ctx, payload):
        raise Failure("unknown", TimeoutError())

    @app.command("break", pause_after=1)
    async def fail(ctx, payload):
        raise RuntimeError

    @app.command("hook")
    async def hook(ctx, payload):
        pass

    @hook.on_settled
    def fail_afterwards(ctx, payload, answer):
        raise RuntimeError

    return app


async def test_the_metrics_count_what_happened_under_the_names_that_the_alerts_use(rig, journal_url):
    port = Port()
    async with rig.worker(troubled_app(rig.name), http=port.address, journal=journal_url), rig.client() as client:
        await port.until_values([0], "onceward_doubt_age_seconds")
        for number, how in enumerate(["quickly", "quickly", "slowly", "idly", "refuse", 5]):
            await client.send("s", "work", how, command_id=f"c{number}")
        await client.send("s", "work", "quickly", command_id="c0")
        for kind in ("vanish", "break", "hook", "unheard_of"):
            await client.send(kind, kind, command_id="c")
        answers = await rig.read(at_least=11)
        journal = await open_journal(journal_url, rig.name)
        await journal.driver.query(
            "INSERT INTO journal.pending VALUES ($1, $2, '1', 0, $1, NULL, $3, 0)", b"chat", INPUT, False
        )
        await journal.close()

        for name in ("turns_owed", "doubts", "sessions_held", "duplicates_total"):
            await port.until_values([1], f"onceward_{name}")
        await port.until_values([0, 0, 0, 0], "onceward_lag")
        await port.until_values([0], "onceward_outbox_depth")
        samples = [sample for sample in await port.samples() if sample.name.startswith("onceward_")]

    def values(name, *labels):
        found = (sample for sample in samples if sample.name == f"onceward_{name}" and sample.value)
        return {tuple(sample.labels[label] for label in labels): sample.value for sample in found}

    assert values("commands_total", "kind", "disposition") == {
        ("work", "applied"): 3,
        ("work", "no_op"): 1,
        ("work", "refused"): 1,
        ("break", "refused"): 1,
        ("hook", "applied"): 1,
    }
    assert values("rejections_total", "code") == {(a["error"]["code"],): 1 for a in answers if a["type"] == "rejected"}
    assert values("leases_held") == values("lease_turnovers_total") == {(): 4}
    assert values("kind_paused", "kind") == {("break",): 1}
    assert values("doubt_age_seconds")[()] > 0
    assert values("handler_duration_seconds_count", "kind")["work",] == 5
    assert values("handler_duration_seconds_sum", "kind")["work",] > 0.025
    buckets = values("handler_duration_seconds_bucket", "kind", "le")
    assert buckets.get(("work", "0.025"), 0) < buckets["work", "300.0"] == 5
    assert values("commit_duration_seconds_count")[()] >= 2

    assert {sample.labels["app"] for sample in samples} == {rig.name}
    assert "unheard_of" not in str(samples)
    alerted_on = set(re.findall(r"onceward_\w+", (ROOT / "deploy/kubernetes/monitoring/alerts.yaml").read_text()))
    assert len(alerted_on) > 5
    assert alerted_on <= {sample.name for sample in samples}


async def test_lag_and_outbox_depth_show_a_stall_and_lag_leaves_with_its_partition(rig, monkeypatch):
    app, port, unblocked, publishable = App(rig.name), Port(), asyncio.Event(), asyncio.Event()
    publish = KafkaBroker.publish

    @app.command("wait")
    async def wait(ctx, payload):
        await unblocked.wait()

    async def publish_when_allowed(broker, messages):
        if messages[0].topic == "settlements":
            await publishable.wait()
        await publish(broker, messages)

    monkeypatch.setattr(KafkaBroker, "publish", publish_when_allowed)
    async with rig.worker(app, http=port.address), rig.client() as client:
        for number in range(5):
            await client.send("s", "wait", command_id=f"c{number}", partition=2)
        await port.until_values([5], "onceward_lag", partition="2")
        unblocked.set()
        await port.until_values([5], "onceward_outbox_depth")
        publishable.set()
        await port.until_values([0], "onceward_outbox_depth")
        await port.until_values([0, 0, 0, 0], "onceward_lag")
        async with rig.worker(app):
            await port.until_values([0, 0], "onceward_lag")
            await port.until_values([2], "onceward_leases_held")


async def test_the_recovery_consumer_serves_probes_and_metrics(rig):
    port = Port()
    recovery = rig.spawn("recover", SHOP, "--http", port.address)
    await port.until("/readyz", 200)
    assert await port.get("/livez") == (200, "ok\n")
    await port.until_values([0], "onceward_doubts")
    assert await port.values("onceward_leases_held") == [0]
    assert await recovery.stop() == 0
