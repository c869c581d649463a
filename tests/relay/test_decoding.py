"""What a decoder does to its task ends neither the relay nor the records after it."""

import asyncio
from contextlib import suppress

import pytest

from onceward import App, SourceRecord
from onceward.core.invoke import Callee
from onceward.relay import decoding


async def fail():
    raise OSError


async def survive_a_task_group():
    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())


async def fail_in_a_task_group():
    await survive_a_task_group()
    await fail()


async def cancel_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(1)


def decoding_with(first):
    async def decode(record):
        await first() if record.offset == 0 else await asyncio.sleep(0)

    records = [SourceRecord(b"{}", offset=offset) for offset in range(2)]
    return decoding.Decoder(Callee(decode), App("desk").program).decode(records)


@pytest.mark.parametrize(
    ("first", "exception"),
    [
        (survive_a_task_group, None),
        (fail_in_a_task_group, "OSError"),
        (cancel_itself, "CancelledError"),
        (lambda: asyncio.sleep(60), "TimeoutError"),
    ],
)
async def test_only_its_own_record_is_touched(first, exception, monkeypatch):
    monkeypatch.setattr(decoding, "DECODE_SECONDS", 1)
    own, other = await decoding_with(first)
    assert not other.messages
    assert f"decoder raised {exception}".encode() in own.messages[0].value if exception else not own.messages


async def test_the_relays_own_end_stops_the_decoder():
    began, ended = asyncio.Event(), asyncio.Event()

    async def hang():
        began.set()
        try:
            await asyncio.sleep(60)
        finally:
            ended.set()

    relay = asyncio.create_task(decoding_with(hang))
    await began.wait()
    relay.cancel()
    await ended.wait()
    assert relay.cancelled()
