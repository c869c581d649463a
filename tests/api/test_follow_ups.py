"""What `ctx.send` takes, and what each of its arguments means."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from onceward import App, Principal, Retry, SourceRecord
from onceward.errors import SetupError
from onceward.testing import Harness
from onceward_contracts import ValidationError

ADA = {"tenant": "north", "subject": "ada", "kind": "actor"}


class Office:
    """`do` runs whatever the test has put in `step`, and `ring` notes what it gets."""

    def __init__(self):
        self.app = app = App("office")
        self.rung, self.contexts = [], []

        @app.command("do", effects="state")
        async def do(ctx):
            return self.step(ctx)

        @app.command("ring", effects="state")
        async def ring(ctx, payload):
            self.rung.append((ctx.session_id, ctx.command_id, payload))
            self.contexts.append(ctx)

    async def do(self, step, **members):
        self.step = step
        return await self.worker.call("s", "do", **members)

    def payloads(self):
        return [payload for _, _, payload in self.rung]


@pytest.fixture
async def office(journal_url):
    office = Office()
    async with Harness(office.app, journal=journal_url if journal_url.startswith("postgres") else None) as worker:
        office.worker = worker
        yield office


async def test_a_chosen_id_is_applied_once_whoever_sends_it(office):
    for _ in range(2):
        assert (await office.do(lambda ctx: ctx.send("ring", 1, command_id="refund-7"))).result == "refund-7"
    await office.do(lambda ctx: ctx.send("ring", 2, command_id="refund-7"))
    assert office.rung == [("s", "refund-7", 1)]
    assert office.worker.answer("s", "refund-7").error["code"] == "MAPPING_CONFLICT"


async def test_one_id_may_name_a_timer_for_each_of_many_sessions(office):
    def remind(name):
        return lambda ctx: [ctx.send("ring", None, each, 60, command_id=name) for each in ("a", "b", "b")]

    await office.do(remind("kept\0"))
    await office.do(remind("dropped"))
    await office.worker.advance(30)
    await office.do(remind("kept\0"))
    await office.worker.restart()
    assert (await office.do(lambda ctx: [ctx.cancel("dropped"), ctx.cancel("dropped")])).result == [True, False]
    await office.worker.advance(31)
    assert office.rung == [("a", "kept\0", None), ("b", "kept\0", None)]


async def test_timers_due_together_fire_as_they_were_set_after_a_restart(office):
    due = datetime.fromtimestamp(office.worker.now() + 60, UTC)
    for first in range(0, 36, 12):
        await office.do(
            lambda ctx, first=first: [
                ctx.send("ring", number, delay=due, command_id=f"n{number}" if number % 3 else None)
                for number in range(first, first + 12)
            ]
        )
        await office.worker.crash()
        await office.worker.restart()
    await office.worker.advance(61)
    assert office.payloads() == list(range(36))


async def test_a_delay_in_any_ordinary_form(office):
    now = datetime.fromtimestamp(office.worker.now(), UTC)
    delays = [-0.2, timedelta(seconds=-1), now - timedelta(days=1), timedelta(minutes=1), now + timedelta(hours=1)]
    await office.do(lambda ctx: [ctx.send("ring", number, delay=delay) for number, delay in enumerate(delays)])
    for seconds, count in ((1, 3), (58, 3), (2, 4), (3530, 4), (10, 5)):
        await office.worker.advance(seconds)
        assert office.payloads() == list(range(count))
    assert (Retry(timedelta(minutes=1)).after, Retry(-1).after) == (60, 0)


async def test_ids_may_be_uuids_and_a_follow_up_may_be_pinned(office):
    session, command = UUID(int=5), UUID(int=6)
    await office.do(lambda ctx: ctx.send("ring", session_id=session, command_id=command))
    assert office.rung == [(str(session), str(command), None)]
    await office.do(lambda ctx: ctx.send("ring", delay=60, command_id="pinned", pin=True))
    await office.worker.restart()
    await office.worker.advance(61)
    assert office.worker.answer("s", "pinned").disposition_kind == "not_applied"


UNUSABLE = {
    "command_kind": {"command_kind": "other"},
    "dealy": {"dealy": None},
    "partition": {"partition": 0},
    "pin": {"pin": True, "session_id": "other"},
    "time zone": {"delay": datetime(2031, 3, 9)},
    "timedelta": {"delay": "60"},
    "finite": {"delay": float("nan")},
}


async def test_no_argument_is_dropped(office):
    def refusals(ctx):
        for word, arguments in UNUSABLE.items():
            with pytest.raises((ValidationError, ValueError, TypeError), match=word):
                ctx.send("ring", **arguments)

    assert (await office.do(refusals)).outcome == "succeeded"
    with pytest.raises(ValidationError, match="command_kind"):
        await office.worker.send("s", "ring", command_kind="do")
    with pytest.raises(ValidationError, match="command_kind"):
        SourceRecord(b"").command("s", "ring", command_kind="do")
    with pytest.raises(SetupError, match="has a result"):
        await office.worker.resolve("s", "c", "not_applied", "receipt")
    assert office.rung == []


async def test_a_follow_up_has_its_parents_principal_and_metadata_unless_it_names_its_own(office):
    service = Principal("north", "cron", "service")

    def send(ctx):
        ctx.send("ring")
        ctx.send("ring", principal=service, metadata={"own": "1"})
        ctx.send("ring", principal=None, metadata=None)
        ctx.send("ring", delay=1)
        # This kind may carry no metadata.
        ctx.send("interrupt")

    assert (await office.do(send, principal=ADA, metadata={"locale": "fi"})).outcome == "succeeded"
    await office.worker.advance(2)
    inherited = (Principal(**ADA), {"locale": "fi"})
    seen = [(ctx.principal, ctx.metadata) for ctx in office.contexts]
    assert seen == [inherited, (service, {"own": "1"}), (None, {}), inherited]
