"""A command is forgotten only once Kafka can no longer deliver it again."""

import asyncio

import pytest
from confluent_kafka import OFFSET_END, TopicPartition
from confluent_kafka.admin import AdminClient

from onceward import App
from onceward.core.partition import retention
from onceward.errors import RejectedError
from onceward_journal import open_journal
from tests.rig import eventually

WINDOW_SECONDS = 0.2


async def test_the_journal_follows_the_topic(rig, monkeypatch):
    app, rounds = App(rig.name), []
    horizon_ms = retention.horizon_ms
    monkeypatch.setattr(retention, "SESSIONS_PER_STEP", 1)
    monkeypatch.setattr(retention, "horizon_ms", lambda *times: rounds.append(times) or horizon_ms(*times))

    @app.command("note", effects="state")
    async def note(ctx, keeps):
        ctx.emit("noted")
        if keeps:
            ctx.state["kept"] = True

    async with rig.worker(app, dedupe_days=WINDOW_SECONDS / 86_400), rig.client() as client:
        journal = await open_journal(rig.journal, rig.name)

        async def rows(table):
            return (await journal.driver.query(f"SELECT count(*) FROM journal.{table}"))[0][0]

        async def pruned():
            return [await rows(table) for table in ("keys", "blocks", "events", "sessions")] == [0, 0, 0, 1]

        await asyncio.gather(*(client.call(f"s{n}", "note", n == 0, command_id="c", timeout=60) for n in range(50)))
        for session in ("only rejected", "this one too"):
            with pytest.raises(RejectedError):
                await client.call(session, "unknown", command_id="c", timeout=60)
        seen = len(rounds)
        await eventually(lambda: len(rounds) > seen + 4)
        assert (await rows("keys"), await rows("sessions")) == (50, 52)

        admin = AdminClient({"bootstrap.servers": rig.bootstrap})
        everything = [TopicPartition(f"{rig.name}.commands", partition, OFFSET_END) for partition in range(4)]
        for deleted in admin.delete_records(everything).values():
            await asyncio.wrap_future(deleted)
        await eventually(pruned)
        await journal.close()
