"""`Retry` and `Refuse` cannot hide what a `Failure` beneath them has proved."""

import pytest

from onceward import App, Applied, Failure, Refuse, Retry
from onceward.testing import Harness


def failure(kind):
    return Failure(kind, TimeoutError())


def wrapped(cause):
    error = RuntimeError()
    error.__cause__ = cause
    return error


def refuse():
    return Refuse("NO", "No.")


# The mode, what is raised and from what; then the runs, and the outcome if a second run refuses. `None` is a doubt.
CASES = [
    ("at_most_once", Retry, failure("unknown"), 1, None),
    ("at_most_once", Retry, wrapped(failure("unknown")), 1, None),
    ("at_most_once", Retry, failure("failed"), 1, "failed"),
    ("at_most_once", Retry, failure("mistyped"), 1, "unknown"),
    ("at_most_once", Retry, ExceptionGroup("", [failure("not_executed"), failure("failed")]), 1, "unknown"),
    ("at_most_once", Retry, failure("not_executed"), 2, "not_executed"),
    ("at_most_once", Retry, ConnectionRefusedError(), 2, "not_executed"),
    ("at_most_once", refuse, failure("unknown"), 1, None),
    ("at_most_once", refuse, failure("failed"), 1, "failed"),
    ("at_most_once", refuse, failure("not_executed"), 1, "not_executed"),
    ("at_most_once", refuse, KeyError(), 1, "not_executed"),
    ("idempotent", Retry, failure("unknown"), 2, "unknown"),
    ("idempotent", refuse, failure("unknown"), 1, None),
    ("state", Retry, failure("unknown"), 2, "not_executed"),
    ("state", refuse, failure("unknown"), 1, "not_executed"),
]


@pytest.mark.parametrize(("effects", "make", "cause", "runs", "outcome"), CASES)
async def test_wrapping_keeps_the_evidence(effects, make, cause, runs, outcome):
    app, attempts = App("bank"), []

    @app.command("pay", effects=effects)
    async def pay(ctx):
        attempts.append(ctx.attempt)
        if ctx.attempt == 1:
            raise make() from cause
        raise refuse()

    async with Harness(app) as worker:
        answer = await worker.call("s", "pay")
        await worker.advance(600)
    assert (len(attempts), answer.outcome, answer.type) == (runs, outcome, "settled" if outcome else "in_doubt")


@pytest.mark.parametrize("effects", ["at_most_once", "idempotent"])
async def test_a_disposition_keeps_the_attempt_id_that_the_host_authorized(effects):
    app = App("bank")
    app.command("pay", effects=effects)(lambda ctx: None).reconcile(lambda ctx: Applied())
    async with Harness(app) as worker:
        command_id = await worker.crash_after_effect("s", "pay", attempt_id="try-1")
        await worker.restart()
        answer = worker.answer("s", command_id)
    assert (answer.attempt_id, answer.attempt_journal_epoch, answer.lease_epoch) == ("try-1", 2, 2)


async def test_an_operators_verdict_names_the_attempt_that_was_in_doubt():
    app = App("bank")
    app.command("pay")(lambda ctx: None)
    async with Harness(app) as worker:
        command_id = await worker.crash_after_effect("s", "pay")
        await worker.restart()
        doubt = worker.answer("s", command_id)
        assert (await worker.resolve("s", command_id, "applied")).attempt_id == doubt.attempt_id
