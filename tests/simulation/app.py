"""The simulated app, in several versions.

A payload is a script: `does` says how each attempt goes, and `ms` how long the work takes.
"""

import asyncio
from contextvars import ContextVar
from functools import cache, partial
from typing import Annotated

from pydantic import Field, with_config
from typing_extensions import TypedDict

from onceward import App, Applied, Failure, NoOp, NotApplied, Refuse, Retry
from onceward_contracts.wire import CommandKeys
from tests.checker import Entry

from . import turns
from .provider import TIMEOUT_SECONDS, die, here

NAME = "simulated"
DONE = "done"
VERSIONS = range(6)
# These versions lack the kind `extra`, and one of the gates.
INCOMPLETE = (4, 5)
RECONCILED = ("pay", "thread")
HOOKED = ("pay", "tally")
LEDGERED = ("pay", "mail", "sync", "thread", "extra")
TROUBLES = ("no_op", "refuse", "retry", "not_executed", "error", "hang", "error after", "unknown after", "hang after")


_visitor = ContextVar("visitor", default=None)


def _draw_reference() -> int:
    return next(asyncio.get_running_loop().owner.world.provider.references)


@with_config(extra="allow")
class Script(TypedDict):
    reference: Annotated[int, Field(default_factory=_draw_reference)]


def count(ctx) -> None:
    if _visitor.get() is not None:
        here().world.failures.append(f"{ctx.command_id} saw a context variable of {_visitor.get()}.")
    _visitor.set(ctx.command_id)
    ctx.state["count"] = ctx.state.get("count", 0) + 1
    ctx.emit("counted", {"command_id": ctx.command_id, "count": ctx.state["count"]})


def _has_prefix(ctx) -> bool:
    key = CommandKeys(NAME, ctx.session_id).of(ctx.command_id).encode()
    look = """SELECT 1 FROM pending WHERE session_id = ?1 AND kind = 'attempt' AND instr(body, ?2)
        UNION ALL SELECT 1 FROM commits WHERE epoch = ?3 AND instr(prefixes, ?2)"""
    return bool(here().world.database.execute(look, (ctx.session_id.encode(), key, ctx.lease_epoch)).fetchall())


def _step(ctx, script) -> str:
    does = script.get("does", ())
    return "kill" if "kill" in does else does[ctx.attempt - 1] if ctx.attempt <= len(does) else "succeed"


def _work(effects: str, ctx, script, prefixed: bool | None, began_at: float | None):
    node, step = here(), _step(ctx, script)
    world, key = node.world, ctx.idempotency_key
    if world.clock.now() < script.get("not_before", 0) - 2 * world.plan.skew_seconds - 0.002:
        world.failures.append(f"The timer {ctx.command_id} fired early.")
    # Done first, so that a failure has changes to discard.
    count(ctx)
    _follow_up(ctx, script, world)
    if step == "no_op" and key not in world.provider.landed:
        return NoOp(DONE)
    if step == "refuse":
        raise Refuse("DECLINED", "The script says so.")
    if step == "retry":
        raise Retry(after=0.2)
    if step == "not_executed" or key in world.provider.voided:
        raise Failure("not_executed", ConnectionRefusedError())
    if step == "error":
        raise RuntimeError
    drawn = script["reference"]
    entry = Entry(ctx.session_id, ctx.command_id, effects, ctx.lease_epoch, ctx.attempt, key, prefixed, drawn, began_at)
    world.provider.ledger.append(entry)
    world.note("ledger", entry)
    if effects != "state":
        world.provider.landed[key] = drawn
    world.nemesis.attract(node)
    if step == "kill":
        die()
    if step == "error after":
        raise RuntimeError
    if step == "unknown after":
        raise Failure("unknown", ConnectionResetError())
    return DONE


def _follow_up(ctx, script, world) -> None:
    if script.get("cancel") and (timer := ctx.state.pop("timer", None)) and ctx.cancel(timer["command_id"]):
        ctx.emit("cancelled", timer)
    if then := script.get("then"):
        kind, session_id, delay = then
        payload = {"not_before": world.clock.now() + (delay or 0)}
        sent = {"session_id": session_id, "command_id": ctx.send(kind, payload, session_id, delay)}
        ctx.emit("sent", sent)
        if delay is not None:
            ctx.state["timer"] = sent


async def _handle(effects: str, ctx, script: Script):
    node, step = here(), _step(ctx, script)
    world = node.world
    began_at = world.clock.now()
    world.reached["retried"] += ctx.attempt > 1
    world.reached["paused"] += any(throttle.paused for throttle in node.process.engine.shared.limits.throttles.values())
    if not node.runs_handlers:
        world.failures.append(f"{node} ran a handler.")
    prefixed = None if effects == "state" else _has_prefix(ctx)
    lane = (ctx.session_id, ctx.lease_epoch)
    if lane in world.provider.running:
        world.failures.append(f"Two commands of {ctx.session_id} ran at once.")
    world.provider.running.add(lane)
    try:
        if step == "hang" or script.get("ms"):
            await asyncio.sleep(3600 if step == "hang" else script["ms"] / 1000)
        value = _work(effects, ctx, script, prefixed, began_at)
        if step == "hang after" or script.get("ms"):
            await asyncio.sleep(3600 if step == "hang after" else script["ms"] / 2000)
        return value
    finally:
        world.provider.running.discard(lane)


def _in_thread(ctx, script: Script):
    # A simulated thread does all its work at its end, so it cannot tell when it began.
    return _work("at_most_once", ctx, script, None, None)


async def _reconcile(ctx, script):
    await asyncio.sleep(0.03)
    provider = here().world.provider
    if provider.fails_again("reconcile", ctx, script):
        if script["reconcile"] % 2:
            return None
        raise RuntimeError
    count(ctx)
    if provider.landed.get(ctx.idempotency_key, script["reference"]) != script["reference"]:
        here().world.failures.append(f"The reconcile hook of {ctx.command_id} looked for another reference.")
    return Applied(DONE) if provider.find_or_void(ctx.idempotency_key) else NotApplied()


def _on_settled(ctx, script, answer) -> None:
    count(ctx)
    here().world.reached["settled by lone recovery"] += not here().runs_handlers
    if script.get("on_settled") == "kill":
        die()
    if here().world.provider.fails_again("on_settled", ctx, script):
        raise RuntimeError


@cache
def version(number: int) -> App:
    app = App(NAME)
    limits = [{}, {"pause_after": 1}, {"concurrency": 1, "rate": 20}][number % 3]
    modes = {
        "pay": ("at_most_once", {}),
        "mail": ("at_most_once", {"on_doubt": "continue", "retries": 1}),
        "sync": ("idempotent", {"retries": 2}),
        "add": ("state", {}),
        "tally": ("state", {}),
        "shifty": (["idempotent", "at_most_once", "state", "idempotent"][number % 4], {"retries": 1}),
        "extra": ("idempotent", {"retries": 1, "on_doubt": "continue"}),
    }
    for kind, (effects, options) in modes.items():
        if kind != "extra" or number not in INCOMPLETE:
            app.command(kind, effects=effects, timeout=TIMEOUT_SECONDS, **options, **limits)(partial(_handle, effects))
    app.command("slow", effects="state")(partial(_handle, "state"))
    app.command("thread", timeout=TIMEOUT_SECONDS)(_in_thread)
    for kind in RECONCILED:
        app.handlers[kind].reconcile(_reconcile)
    for kind in HOOKED:
        app.handlers[kind].on_settled(_on_settled)
    turns.declare(app, number, number not in INCOMPLETE)
    return app
