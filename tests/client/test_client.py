"""`Client.send` and `call`, against a worker on real Kafka and PostgreSQL."""

import asyncio

import pydantic
import pytest

from onceward import (
    App,
    Failure,
    NoOp,
    NotAppliedError,
    OutcomeUnknownError,
    Refuse,
    RefusedError,
    RejectedError,
    StillPendingError,
)
from onceward.errors import BrokerError
from onceward_contracts import UnknownMemberError


class Order(pydantic.BaseModel):
    cents: int


def shop(name, release=None):
    app = App(name)

    @app.command("charge")
    async def charge(ctx, order: Order):
        match order.cents:
            case 0:
                return NoOp()
            case 1:
                raise Refuse("TOO_SMALL", "Charge more.")
            case 2:
                raise Failure("unknown", TimeoutError())
            case 3:
                raise RuntimeError("card 4242")
            case 4:
                await release.wait()
        return {"charged": order.cents}

    return app


async def test_call_tells_every_ending_apart(rig):
    release = asyncio.Event()
    async with rig.worker(shop(rig.name, release)), rig.client() as client:

        def charge(session, payload, **options):
            return client.call(session, "charge", payload, command_id="c", **{"timeout": 60} | options)

        first, again = await charge("a", Order(cents=50)), await charge("a", {"cents": 50})
        assert (first.result, first.duplicate, again.duplicate) == ({"charged": 50}, False, True)
        assert (await charge("b", {"cents": 0})).disposition_kind == "no_op"
        with pytest.raises(RefusedError, match="Charge more") as refused:
            await charge("c", {"cents": 1})
        assert (refused.value.code, refused.value.answer.outcome) == ("TOO_SMALL", "not_executed")
        with pytest.raises(OutcomeUnknownError) as doubt:
            await charge("d", {"cents": 2})
        assert doubt.value.answer.type == "in_doubt"
        with pytest.raises(OutcomeUnknownError, match="RuntimeError") as crashed:
            await charge("e", {"cents": 3})
        assert "4242" not in repr(crashed.value.answer)
        with pytest.raises(RejectedError, match="differs in payload"):
            await charge("a", {"cents": 51})
        with pytest.raises(RejectedError, match="Did you mean 'cents'"):
            await charge("f", {"cent": 5})
        with pytest.raises(StillPendingError):
            await charge("g", {"cents": 4}, timeout=0.3)
        release.set()
        assert (await charge("g", {"cents": 4})).result == {"charged": 4}


async def test_a_pin_holds_for_one_epoch_and_one_partition(rig):
    app = shop(rig.name)
    await rig.create_topics()
    async with rig.client() as client:

        def charge(command_id, **options):
            return client.call("s", "charge", {"cents": 9}, command_id=command_id, timeout=60, **options)

        async with rig.worker(app):
            first = await charge("live", pin=True)
            home = first.source["partition"]
            with pytest.raises(RejectedError) as away:
                await charge("away", pin=True, partition=(home + 1) % 4)
            assert (away.value.details()["home"], away.value.details()["home_epoch"]) == (home, 1)
            forwarded = await charge("away", partition=(home + 1) % 4)
            assert forwarded.source["partition"] == (home + 1) % 4
            with pytest.raises(RejectedError, match="pinned to epoch 7"):
                await charge("future", lease_epoch=7)
        await client.send("s", "charge", {"cents": 9}, command_id="late", pin=True)
        async with rig.worker(app):
            with pytest.raises(NotAppliedError) as closed:
                await charge("late")
            assert (closed.value.answer.attempt_journal_epoch, closed.value.answer.lease_epoch) == (1, 2)
            assert (await charge("live", lease_epoch=1)).duplicate


async def test_a_client_creates_no_topic_and_sends_nothing_invalid(rig):
    with pytest.raises(BrokerError, match=f"no topic {rig.name}.commands"):
        async with rig.client():
            pass
    await rig.create_topics()
    async with rig.client() as client:
        with pytest.raises(UnknownMemberError, match="Did you mean 'lease_epoch'"):
            await client.send("s", "charge", command_id="c", lease_epok=1)
    assert await rig.read("commands") == []
