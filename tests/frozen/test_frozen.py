"""Journals that earlier releases left in mid-flight are opened and finished."""

import asyncio
import json
import shutil

import asyncpg
import pytest

from onceward.inspect.verify import verify
from tests.frozen import FOLDER, RELEASED_FORMATS, migration_digests
from tests.frozen.app import DAY, MADE_AT, HarnessAt, build
from tests.servers import scratch_database


def test_every_frozen_format_is_listed():
    assert {folder.name for folder in FOLDER.glob("format_*")} == {f"format_{each}" for each in RELEASED_FORMATS}


@pytest.mark.parametrize("number", RELEASED_FORMATS)
def test_a_released_migration_is_never_edited(number):
    frozen = FOLDER / f"format_{number}/migrations.json"
    assert frozen.exists(), "Freeze the new format with `python -m tests.frozen`."
    assert migration_digests(number) == json.loads(frozen.read_text()), "Undo the edit, and add a migration."


@pytest.fixture(params=RELEASED_FORMATS, ids="format_{}".format)
def frozen(request):
    return FOLDER / f"format_{request.param}"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, frozen, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{shutil.copyfile(frozen / 'journal.sqlite', tmp_path / 'journal.db')}"
    else:
        with scratch_database(request.getfixturevalue("postgres")) as url:
            asyncio.run(restore(url, (frozen / "postgres.sql").read_text()))
            yield url


async def restore(url, dump):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(dump)
        # Its leases ran by the server's clock, which no test can move.
        leases = await connection.fetchval("SELECT to_regclass('onceward_frozen.leases')::text")
        await connection.execute(f"UPDATE {leases or 'onceward_frozen.partitions'} SET expires_ms = 0")
    finally:
        await connection.close()


@pytest.mark.parametrize("age", [60, 3650 * DAY], ids=["a minute later", "ten years later"])
async def test_all_of_its_work_is_finished(url, age):
    calls = []
    async with HarnessAt(build(calls, stuck=False), url, MADE_AT + age, patience=60) as worker:

        def verdict(session_id):
            answer = worker.answer(session_id, "first")
            return answer.disposition_kind or answer.type, answer.result

        async def notes(session_id):
            return (await worker.state(session_id)).get("notes")

        await worker.advance(60)
        is_overdue = age > DAY
        assert bool(await notes("timer")) == bool(await notes("retry")) == is_overdue
        assert len(await worker.gates()) == (1 if is_overdue else 2)
        await worker.advance(2 * DAY)

        # Open attempts.
        assert verdict("landed") == ("applied", "receipt-2")
        assert verdict("lost") == ("not_applied", None)
        assert verdict("repeatable") == ("applied", worker.answer("repeatable", "first").runtime_command_id)
        assert verdict("unknown") == ("in_doubt", None)
        await worker.resolve("unknown", "first", "not_applied")
        assert verdict("unknown") == ("not_applied", None)

        # What held a session, and the commands that were parked behind it.
        assert verdict("doubt") == ("applied", "receipt-1")
        assert verdict("request") == ("applied", "by hand")
        assert verdict("retry") == ("applied", 2)
        for session_id in ("doubt", "request", "retry"):
            assert await notes(session_id) == ["second", "third"]
        assert await notes("hold") == ["booked", "second", "third"]
        assert await notes("timer") == ["rang"]

        # Turns and gates, with their memory and history.
        told = [event.name for event in worker.events("turns")]
        assert told == ["turn_interrupted", "turn_started", "turn_completed", "noted"]
        assert await notes("turns") == ["owed"]
        assert await notes("expiring-gate") == [["deny", "ask briefly", "ask briefly", ["ask briefly"]]]
        (gate,) = await worker.gates()
        await worker.respond("gate", gate.gate_id, "approve")
        assert await notes("gate") == [["approve", "ask", "ask", ["ask"]]]

        # The broker is new, so these can only have come from the outbox.
        assert verdict("outbox") == ("applied", "unpublished")
        assert [event.data for event in worker.events("outbox")] == ["unpublished"]

        again = await worker.call("settled", "note", "caf\u00e9 \x00", command_id="first")
        assert (again.duplicate, again.result) == (True, "caf\u00e9 \x00")
        assert await notes("settled") == ["caf\u00e9 \x00"]
        assert sorted(calls) == ["repeatable", "retry"]

        await worker.restart()
        for left in ("pending WHERE kind <> 'memory'", "commits WHERE count > 0", "requests"):
            assert not await worker.journal.driver.query(f"SELECT * FROM journal.{left}")
        assert not (await verify(worker.journal)).by_rule
