"""Follows the end of the settlement topic for as long as somebody awaits an answer."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from onceward_contracts import jsontext
from onceward_contracts.wire import Answer

from ..runtime.health import Health
from .connection import METADATA_SECONDS, Connection
from .reader import Reader

# An idle client must not go on fetching every answer of the whole group.
IDLE_SECONDS = 10


class Listener:
    def __init__(self, connection: Connection, topic: str) -> None:
        self._reader = Reader(connection, topic)
        self._starting = asyncio.Lock()
        self._following: asyncio.Task[None] | None = None
        self._waiting: dict[bytes | None, dict[str, list[Heard]]] = {}
        self._used_at = 0.0

    @asynccontextmanager
    async def listen(self, key: bytes | None, command_id: str) -> AsyncIterator["Heard"]:
        """Every answer to this command that is published from now on."""
        heard = Heard()
        of_session = self._waiting.setdefault(key, {})
        of_command = of_session.setdefault(command_id, [])
        of_command.append(heard)
        try:
            if self._following is None:
                await self._start()
            yield heard
        finally:
            self._used_at = time.monotonic()
            of_command.remove(heard)
            if not of_command:
                del of_session[command_id]
            if not of_session:
                del self._waiting[key]

    async def _start(self) -> None:
        async with self._starting:
            if self._following is None:
                self._reader.seek(await self._reader.end_offsets(await self._reader.partitions()))
                self._following = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        reader, health = self._reader, Health(time.monotonic)
        counted_at = time.monotonic()
        try:
            while self._waiting or time.monotonic() < self._used_at + IDLE_SECONDS:
                for records in (await health.persist("reading answers", reader.read)).values():
                    for record in records:
                        if record.key in self._waiting:
                            self._hand_over(record)
                if time.monotonic() > counted_at + METADATA_SECONDS / 3:
                    counted_at = time.monotonic()
                    await health.persist("reading answers", reader.include_new_partitions)
        except Exception as error:
            for of_session in self._waiting.values():
                for of_command in of_session.values():
                    for heard in of_command:
                        heard.queue.put_nowait(error)
        finally:
            self._following = None

    def _hand_over(self, record: Any) -> None:
        try:
            wire = jsontext.load(record.value)
            for heard in self._waiting[record.key].get(wire["command_id"], ()):
                heard.queue.put_nowait(Answer.from_wire(wire))
        except (ValueError, KeyError, TypeError):
            # Not written by a worker, so it answers nothing.
            return

    async def close(self) -> None:
        if following := self._following:
            following.cancel()
            await asyncio.wait([following])
        await self._reader.close()


class Heard:
    def __init__(self) -> None:
        self.queue: asyncio.Queue[Answer | Exception] = asyncio.Queue()

    async def get(self) -> Answer:
        answer = await self.queue.get()
        if isinstance(answer, Exception):
            raise answer
        return answer
