import asyncio

import pytest
from aiohttp.test_utils import TestServer

from examples.payments_provider import Provider
from onceward import RefusedError, RejectedError
from onceward.inspect import queries
from onceward_journal import open_journal
from tests.rig import eventually
from tests.servers import free_port


@pytest.fixture
async def journal(rig):
    journal = await open_journal(rig.journal, "payments")
    yield journal
    await journal.close()


async def test_whatever_the_provider_does_each_order_is_paid_at_most_once(rig, journal):
    provider, port = Provider(), free_port()
    await rig.create_topics()
    rig.spawn("run", "examples.payments:app", env={"PROVIDER_URL": f"http://127.0.0.1:{port}"})

    async with rig.client() as client:

        def charge(card, command_id="charge", cents=1200):
            payment = {"card": card, "cents": cents}
            return client.call(f"order-{card}", "charge", payment, command_id=command_id, timeout=90)

        async def is_retrying():
            view = await queries.command(journal, "order-early", "charge")
            return view and view.status == "retrying"

        early = asyncio.ensure_future(charge("early"))
        await eventually(is_retrying)
        async with TestServer(provider.web, port=port):
            paid = await asyncio.gather(early, *map(charge, ["good", "busy", "fails-after"]))
            assert {answer.disposition_kind for answer in paid} == {"applied"}
            for card in ("declined", "fails-before"):
                with pytest.raises(RefusedError) as refused:
                    await charge(card)
                assert refused.value.answer.outcome == "not_executed"
            with pytest.raises(RejectedError):
                await charge("negative", cents=-1)

            repeated, renamed = await charge("fails-after"), await charge("fails-after", "another id")
            assert (repeated.duplicate, renamed.disposition_kind) == (True, "no_op")
            assert repeated.result == renamed.result == paid[-1].result

    receipts = {made["card"]: made["receipt"] for made in provider.charges}
    assert len(provider.charges) == 4
    assert {answer.session_id: answer.result for answer in paid} == {f"order-{c}": r for c, r in receipts.items()}
    assert {event["data"]["receipt"] for event in await rig.read("events", at_least=4)} == set(receipts.values())
