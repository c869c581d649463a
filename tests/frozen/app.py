"""The app whose work lies unfinished in the frozen journals, and a harness that runs it on a given journal."""

import asyncio
from contextlib import asynccontextmanager
from unittest.mock import patch

from onceward import App, Applied, NotApplied, Retry
from onceward.testing import Harness, journals
from onceward_journal import Journal, driver_for
from onceward_journal.sqlite import SqliteDriver

NAME = "frozen"
# The worker's time when a journal is made. No test reads the real date.
MADE_AT = 1_700_000_000
DAY = 86_400


def build(calls: list[str], stuck: bool) -> App:
    """While `stuck`, handlers hang, fail or ask to be retried. `calls` gets the session of each outside call."""
    app = App(NAME)

    async def hang_if_stuck(ctx) -> str:
        calls.append(ctx.session_id)
        if stuck:
            await asyncio.Event().wait()
        return ctx.idempotency_key

    app.command("sync", effects="idempotent")(hang_if_stuck)
    app.command("mail")(hang_if_stuck)
    charge = app.command("charge")(hang_if_stuck)

    @charge.reconcile
    async def find_charge(ctx, payload):
        return None if stuck else Applied(payload) if payload else NotApplied()

    @app.command("busy")
    async def busy(ctx):
        if stuck:
            raise Retry(after=DAY)
        calls.append(ctx.session_id)
        return ctx.attempt

    @app.command("note", effects="state")
    async def note(ctx, text):
        ctx.state.setdefault("notes", []).append(text)
        ctx.emit("noted", text)
        return text

    @app.command("remind", effects="state")
    async def remind(ctx, text):
        ctx.send("note", text, delay=DAY)

    @app.command("book")
    async def book(ctx):
        calls.append(ctx.session_id)

    @book.on_settled
    def record(ctx, payload, answer):
        if stuck:
            raise RuntimeError("The hook is broken.")
        ctx.state["notes"] = ["booked"]

    @app.turn
    async def reply(turn, blocks):
        text = blocks[0]["text"]
        if text == "hang":
            await hang_if_stuck(turn)
        turn.record(text)
        turn.memory["last"] = text
        if text in ("ask", "ask briefly"):
            return approval.open("Go on?", data=text, expires_in=DAY if text == "ask briefly" else None)
        turn.send("note", text)
        return None

    @app.gate("approval", actions=["approve", "deny"], on_expiry="deny")
    async def approval(turn, response, data):
        turn.send("note", [response.action, data, turn.memory["last"], await turn.history()])

    return app


class _InlineSqlite(SqliteDriver):
    async def offload(self, work):
        await asyncio.sleep(0)
        return work()


class HarnessAt(Harness):
    """Begins at the time `start`, on the journal at `url` and not on a fresh one."""

    def __init__(self, app: App, url: str, start: float, **options) -> None:
        super().__init__(app, journal=url, **options)
        self._start = start

    def now(self) -> float:
        return self._start + self._time.leapt

    async def __aenter__(self):
        with patch.object(journals, "opened", _opened):
            return await super().__aenter__()


@asynccontextmanager
async def _opened(url, app, now, clock):
    if url.startswith("sqlite:///"):
        driver = _InlineSqlite(url.removeprefix("sqlite:///"), now)
    else:
        driver = driver_for(url, app)
        journals._watch(driver, clock)
    journal = await Journal.open(driver, app)
    try:
        yield journal
    finally:
        await journal.close()
