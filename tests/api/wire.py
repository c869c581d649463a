"""A producer with no Python in it: raw bytes in, and raw records out."""

import asyncio

import orjson

from tests.rig import eventually


def renamed(app, name):
    """The same handlers, under a name that this test has to itself."""
    copy = type(app)(name)
    copy.handlers |= app.handlers
    copy.program.handlers |= app.program.handlers
    return copy


def encoded(command):
    return command if isinstance(command, bytes) else orjson.dumps(command)


async def answers_to(rig, commands):
    """Send each to the first partition, and return their answers in the same order."""
    before = len(await asyncio.to_thread(rig.records, "commands"))
    await asyncio.to_thread(rig.produce, [{"value": encoded(each), "partition": 0} for each in commands])
    answers = await rig.read("settlements", at_least=before + len(commands))
    by_offset = {answer["source"]["offset"]: answer for answer in answers}
    return [by_offset[before + number] for number in range(len(commands))]


async def dead_letters(rig, count):
    async def all_of_them():
        letters = await asyncio.to_thread(rig.records, "dead-letters")
        return len(letters) >= count and letters

    return await eventually(all_of_them)


def headers_of(record):
    return {name: value.decode() for name, value in record.headers() or ()}
