"""An app for the seam's tests, and short ways to speak to it."""

import asyncio
from contextlib import asynccontextmanager
from uuid import UUID, uuid5

import pytest

from onceward import App, Refuse
from onceward_contracts import Admitted, Closure, NotSucceededError
from onceward_contracts.rules.admit import CRASHES_BEFORE_PREFIX_ALL
from onceward_contracts.wire import CommandKeys
from onceward_journal import open_journal
from tests import stored

SESSION = "depot"


def runtime_id(command_id):
    return uuid5(UUID(int=1), command_id)


def admitted(command_id, epoch, kind="note", attempt_id="try-1", **members):
    members = {"runtime_command_id": runtime_id(command_id)} | members
    return Admitted(command_id=command_id, kind=kind, lease_epoch=epoch, attempt_id=attempt_id, **members)


def closure(command_id, epoch, kind="note", attempt_id="try-1"):
    return Closure(command_id, runtime_id(command_id), kind, attempt_id, epoch)


async def unsuccessful(applying):
    """The disposition of a command that has not succeeded."""
    with pytest.raises(NotSucceededError) as raised:
        await applying
    return raised.value.disposition


class Depot:
    """`note` stands in for an input: a `state` kind whose every run is seen in `heard`."""

    def __init__(self, name, url):
        self.app = app = App(name)
        self.url = url
        self.heard = []
        self.hanging = asyncio.Event()

        @app.command("note", effects="state")
        async def note(ctx, payload):
            if payload == "decline":
                raise Refuse("CLOSING", "The depot is closing.")
            self.heard.append(ctx.idempotency_key)
            if payload == "announce":
                ctx.emit("noted")

        async def hang(ctx):
            self.hanging.set()
            await asyncio.Event().wait()

        app.command("ship")(hang)
        app.command("slow_note", effects="state")(hang)

    def open(self, session_id=SESSION):
        return self.app.open(self.url, session_id)

    async def leave_a_prefix(self, command_id, kind):
        """Lose the lease of epoch 1 while the command runs, with its prefix durable."""
        async with self.open() as session:
            session.owned.ownership.crashes = CRASHES_BEFORE_PREFIX_ALL
            applying = asyncio.create_task(session.apply(admitted(command_id, 1, kind)))
            await self.hanging.wait()
            session.owned.lose()
            await asyncio.wait([applying])
            return applying.exception()

    @asynccontextmanager
    async def journal(self):
        journal = await open_journal(self.url, self.app.name)
        try:
            yield journal
        finally:
            await journal.close()

    def key(self, command_id):
        return CommandKeys(self.app.name, SESSION).of(command_id)

    async def records(self):
        async with self.journal() as journal:
            return await stored.records(journal)
