import asyncio
import signal
from contextlib import AsyncExitStack

import asyncpg
import httpx
import pytest

from examples import saga_web
from tests.rig import ROOT, eventually


class Shop:
    def __init__(self, http, db):
        self.http = http
        self.db = db

    async def put(self, path, **body):
        """Repeats the request, as a caller should, for as long as it has no verdict."""
        while (reply := await self.http.put(f"/orders/{path}", json=body)).status_code == 503:
            pass
        return reply

    async def place(self, order, customer="rich", item="kettle"):
        return await self.put(order, customer=customer, item=item)

    async def until(self, order, step):
        async def reached():
            status = (await self.http.get(f"/orders/{order}")).json()
            return status if status.get("step") == step else None

        return await eventually(reached)

    async def books(self):
        return tuple(
            await self.db.fetchrow(
                "SELECT (SELECT count FROM stock), (SELECT sum(cents) FROM wallets), (SELECT count(*) FROM shipments)"
            )
        )


@pytest.fixture
async def open_shop(rig, monkeypatch):
    for name, text in rig.env().items():
        monkeypatch.setenv(name, text)
    async with AsyncExitStack() as resources:
        db = await asyncpg.connect(rig.journal)
        resources.push_async_callback(db.close)
        await db.execute((ROOT / "examples/saga.sql").read_text())

        async def open_shop(worker):
            await eventually(lambda: "is joining its group" in worker.log)
            await resources.enter_async_context(saga_web.lifespan(saga_web.api))
            http = httpx.AsyncClient(transport=httpx.ASGITransport(saga_web.api), base_url="http://shop")
            return Shop(await resources.enter_async_context(http), db)

        yield open_shop


def start_worker(rig, ship_within):
    return rig.spawn("run", "examples.saga:app", env={"SHIP_WITHIN_SECONDS": str(ship_within)}, lease_seconds=3)


async def test_an_order_ships_or_is_undone_when_it_fails_or_is_late(rig, open_shop):
    worker = start_worker(rig, ship_within=3600)
    shop = await open_shop(worker)
    assert (await shop.http.get("/orders/shipped")).status_code == 404

    replies = await asyncio.gather(*(shop.place("shipped") for _ in range(3)))
    assert [reply.status_code for reply in replies] == [202] * 3
    assert (await shop.place("shipped", customer="broke")).json()["code"] == "MAPPING_CONFLICT"
    await shop.until("shipped", "paid")
    for _ in range(2):
        assert (await shop.put("shipped/parcel", tracking="T1")).json()["step"] == "shipped"
    assert await shop.books() == (9, 96_000, 1)

    await shop.place("unpaid", customer="broke")
    assert (await shop.until("unpaid", "cancelled"))["reason"] == "the payment failed"
    assert (await shop.place("unstocked", item="toaster")).json()["code"] == "OUT_OF_STOCK"
    assert (await shop.until("unstocked", "refused"))["reason"] == "There is no toaster left."
    assert await shop.books() == (9, 96_000, 1)
    assert await shop.db.fetchval("SELECT count(*) FROM onceward_orders.pending WHERE kind = 'timer'") == 0

    # The timers of these are set by a worker that is then killed, and are left to its successor.
    await worker.stop()
    worker = start_worker(rig, ship_within=2)
    late = [f"late-{number}" for number in range(5)]
    await asyncio.gather(*map(shop.place, late))
    for order in late:
        await eventually(lambda order=order: was_charged(shop, order))
    await worker.stop(signal.SIGKILL)
    start_worker(rig, ship_within=3600)
    for order in late:
        assert (await shop.until(order, "cancelled"))["reason"] == "it was not shipped in time"
    assert (await shop.put("late-0/parcel", tracking="T2")).json()["code"] == "NOT_SHIPPABLE"
    assert await shop.books() == (9, 96_000, 1)


async def was_charged(shop, order):
    return (await shop.http.get(f"/orders/{order}")).json()["step"] != "reserved"
