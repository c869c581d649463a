"""An app with every kind of ending, a worker for it on a thread, and the command line run in this process."""

import asyncio
import json
import threading
import time
from collections import Counter
from contextlib import contextmanager

from typer.testing import CliRunner

from onceward import App, Failure, NotApplied, Refuse, Retry
from onceward.cli import cli
from onceward.inspect import queries
from onceward.run import run_worker
from onceward_journal import open_journal
from tests.rig import PATIENCE_SECONDS, Rig

# Markup, an escape code, NUL, a C1 control and a direction override.
ODD_ID = "[red]a[/]\x1b[2J\x00\x9b\u202e"
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


def is_inert(text):
    return text.replace("\n", "").isprintable()


def until(probe):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still not so after {PATIENCE_SECONDS} s"
        time.sleep(0.03)
    return value


def shop(name, runs, broken, knows_gift=False):
    """`runs` counts each handler's runs by (session, command). While `broken` has a name, that part fails."""
    app = App(name)

    @app.command("count", effects="state")
    async def count(ctx, payload):
        ctx.state["count"] = ctx.state.get("count", 0) + 1
        ctx.emit("counted", payload)
        return payload

    @app.command("charge")
    async def charge(ctx, how):
        runs[ctx.session_id, ctx.command_id] += 1
        if how == "decline":
            raise Refuse("DECLINED", "The card was declined.")
        if how == "later":
            raise Retry(after=3600)
        if how == "hang":
            await asyncio.Event().wait()
        if how in ("unknown", "not_executed") and "provider" in broken:
            raise Failure(how, ConnectionError())
        if how == "crash" and "provider" in broken:
            raise RuntimeError
        return how

    @app.command("ship")
    async def ship(ctx, payload):
        runs[ctx.session_id, ctx.command_id] += 1
        await asyncio.Event().wait()

    @ship.reconcile
    async def find_parcel(ctx, payload):
        return NotApplied()

    @ship.on_settled
    def tell(ctx, payload, answer):
        ctx.emit("not_shipped", {})

    @app.command("book", effects="state")
    async def book(ctx, payload):
        return None

    @book.on_settled
    def fail(ctx, payload, answer):
        raise RuntimeError

    if knows_gift:

        @app.command("gift")
        async def gift(ctx, payload):
            runs[ctx.session_id, ctx.command_id] += 1

    @app.turn
    async def reply(turn, blocks):
        return refund.open("Refund [b]40[/b] EUR?", data={"cents": 4000}, expires_in=86_400)

    @app.gate("refund", actions=["approve", "deny"])
    async def refund(turn, response, data):
        return None

    return app


class Site(Rig):
    def __init__(self, bootstrap, journal, folder):
        super().__init__(bootstrap, journal, folder, partitions=2, lease_seconds=20, drain_seconds=0)
        self.runs = Counter()
        self.broken = {"provider"}
        asyncio.run(self.create_topics())

    @contextmanager
    def working(self, knows_gift=False, **changes):
        """Whatever still runs at the end is cut short, for the next epoch to recover."""
        app, leave = shop(self.name, self.runs, self.broken, knows_gift), threading.Event()

        async def work():
            stop = asyncio.Event()
            async with asyncio.TaskGroup() as group:
                group.create_task(run_worker(app, self.settings(**changes), stop))
                await asyncio.to_thread(leave.wait)
                stop.set()

        self.sql("SELECT 1", migrate=True)
        thread = threading.Thread(target=asyncio.run, args=[work()])
        thread.start()
        try:
            until(lambda: self.sql("SELECT count(holder) FROM journal.partitions") == [(2,)])
            yield
        finally:
            leave.set()
            thread.join()

    def run(self, command, *arguments, input=None, **changes):
        """`onceward COMMAND NAME ARGUMENTS`. A setting changed to `None` is left out."""
        settings = (self.options | changes).items()
        env = {f"ONCEWARD_{name.upper()}": None if value is None else str(value) for name, value in settings}
        return CliRunner().invoke(cli, [*command.split(), self.name, *arguments], input, env, catch_exceptions=False)

    def json(self, command, *arguments, status=0, **options):
        result = self.run(command, *arguments, "--json", **options)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    def send(self, *commands, **options):
        """Each is (session, command id, kind, payload)."""
        members = ("session_id", "command_id", "command_kind", "payload")
        self.produce(
            {"key": each[0], "value": json.dumps(dict(zip(members, each, strict=True))), **options} for each in commands
        )

    def ask(self, question, *arguments, migrate=False, **options):
        async def with_journal():
            journal = await open_journal(self.journal, self.name, migrate)
            try:
                return await question(journal, *arguments, **options)
            finally:
                await journal.close()

        return asyncio.run(with_journal())

    def sql(self, statement, *arguments, migrate=False):
        rows = self.ask(lambda journal: journal.driver.query(statement, *arguments), migrate=migrate)
        return [tuple(row) for row in rows]

    def until_stands(self, session_id, command_id, standing):
        until(lambda: getattr(self.ask(queries.command, session_id, command_id), "standing", None) == standing)
