"""Whoever is cancelled, and whenever, the pool loses no room and hands on no open transaction."""

import asyncio

import pytest

from onceward_journal.postgres_pool import Pool


@pytest.mark.parametrize("is_opened", [False, True])
@pytest.mark.parametrize("cancelled", ["in line", "once chosen", "once served"])
async def test_a_waiter_that_is_cancelled_passes_its_turn_on(postgres, cancelled, is_opened):
    pool = Pool(postgres, 1)
    first, _ = await pool.take()
    leaving, staying = (asyncio.create_task(pool.take(opening)) for opening in ("BEGIN", "BEGIN READ ONLY"))
    await asyncio.sleep(0)

    def reach(moment):
        if moment == cancelled:
            leaving.cancel()

    reach("in line")
    successor = pool.successor()
    if is_opened:
        await first.execute(successor.opening)
    reach("once chosen")
    pool.give_back(first, successor, is_opened)
    reach("once served")

    connection, is_begun = await staying
    assert is_begun == connection.is_in_transaction() == (is_opened and cancelled == "in line")
    assert await connection.fetchval("SHOW transaction_read_only") == ("on" if is_begun else "off")
    assert leaving.cancelled()
    connection.terminate()
    pool.give_back(connection)
    async with pool.connection():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pool.take(), 0.01)
    pool.discard_idle()


async def test_a_successor_does_not_wait_out_a_slow_commit_while_there_is_room(postgres):
    pool = Pool(postgres, 2)
    (slow, _), (quick, _) = await pool.take(), await pool.take()
    waiting = asyncio.create_task(pool.take("BEGIN"))
    await asyncio.sleep(0)
    successor = pool.successor()
    pool.give_back(quick)
    assert await waiting == (quick, False)
    pool.give_back(slow, successor)
    assert await pool.take() == (slow, False)
    for connection in (slow, quick):
        connection.terminate()
