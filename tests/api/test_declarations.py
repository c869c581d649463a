"""A mistake in an app is named when it is declared, not when a command arrives."""

from contextlib import asynccontextmanager

import pytest

from onceward import App
from onceward.errors import SetupError
from onceward.testing import Harness


async def fine(ctx):
    pass


async def yields(ctx):
    yield


async def takes_too_much(ctx, payload, extra):
    pass


async def names_nothing(ctx, payload: "Missing"):  # noqa: F821
    pass


MISTAKES = {
    "Did you mean 'idempotent'": lambda app: app.command("k", effects="idempotant"),
    "Name the kind": lambda app: app.command(fine),
    "built-in kind": lambda app: app.command("input"),
    "already has a handler": lambda app: [app.command("k")(fine) for _ in range(2)],
    "timeout must be a number above zero": lambda app: app.command("k", timeout=0),
    "yields": lambda app: app.command("k")(yields),
    r"must take \(ctx, payload\)": lambda app: app.command("k")(takes_too_much),
    "Missing": lambda app: app.command("k")(names_nothing),
    "must be an `async def`": lambda app: app.command("k", effects="transaction")(lambda ctx: None),
    "app name": lambda app: App("my app"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(message):
    with pytest.raises(SetupError, match=message):
        MISTAKES[message](App("app"))


async def test_the_lifespan_surrounds_the_handlers_and_a_plain_wrapper_is_still_awaited():
    steps = []

    @asynccontextmanager
    async def lifespan(app):
        steps.append("opened")
        yield
        steps.append("closed")

    async def work():
        steps.append("worked")

    app = App("app", lifespan=lifespan)
    app.command("k")(lambda ctx: work())
    async with Harness(app) as worker:
        await worker.call("s", "k")
    assert steps == ["opened", "worked", "closed"]


def test_a_payload_that_could_never_be_passed_is_refused():
    with pytest.raises(SetupError, match="keyword-only"):
        App("shop").command("pay")(lambda ctx, *, payload=None: payload)
