import asyncio
from functools import partial

from onceward.runtime.slots import Slots


async def test_tasks_and_callbacks_are_served_in_one_line():
    slots, served = Slots(1), []

    async def wait(name):
        await slots.take()
        served.append(name)

    slots.take_then(partial(served.append, "first"))
    tasks = [asyncio.create_task(wait(name)) for name in ("cancelled", "second")]
    await asyncio.sleep(0)
    slots.take_then(partial(served.append, "third"))
    tasks[0].cancel()
    for expected in (["first", "second"], ["first", "second", "third"]):
        slots.give()
        await asyncio.sleep(0)
        assert (served, slots.try_take()) == (expected, False)


def test_any_number_of_callbacks_can_give_their_slot_straight_back():
    slots = Slots(1)
    assert slots.try_take()
    for _ in range(20_000):
        slots.take_then(slots.give)
    slots.give()
    assert (slots.free, slots.waiting()) == (1, 0)


def test_one_more_lets_the_next_in_and_nobody_after_it():
    slots, served = Slots(1), []
    for name in "abc":
        slots.take_then(partial(served.append, name))
    with slots.one_more():
        assert served == ["a", "b"]
    slots.take_then(partial(served.append, "d"))
    slots.give()
    assert served == ["a", "b"]
    slots.give()
    assert served == ["a", "b", "c"]
