"""No single value from a producer or from an app's code may stop the worker, or leave a delivery unanswered."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal
from functools import reduce
from typing import Annotated

import orjson
import pytest
from pydantic import AfterValidator

from onceward import App, Failure, Refuse, Retry
from onceward.api.source import SourceRecord
from onceward.errors import BrokerUnavailableError
from onceward.testing import Harness
from onceward_contracts.limits import ERROR_BYTES_MAX
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import Envelope, Origin
from onceward_contracts.runs import read_headers
from onceward_contracts.wire import SOURCE_HEADER
from onceward_journal import Journal


@dataclass(eq=False)
class OwnError(OncewardError):
    code = "OWN"
    value: object


class OutOfStock(Refuse):
    def __init__(self):
        pass


class Later(Retry):
    def __init__(self):
        pass


class Vague(Failure):
    def __init__(self):
        pass


@dataclass
class Receipt:
    note: str | None = None
    _connection: object = field(default_factory=object)


def nested(depth):
    return reduce(lambda inner, _: {"in": inner}, range(depth), 0)


def app_with(first_run, **options):
    app = App("odd")

    @app.command("do", **options)
    async def do(ctx):
        return await first_run() if ctx.attempt == 1 else None

    @app.command("fine")
    async def fine(ctx):
        pass

    return app, do


def raising(make):
    async def run():
        raise make()

    return run


async def answer_of(app, payload=None):
    async with Harness(app) as worker:
        answer = await worker.call("s", "do", payload)
        assert (await worker.call("other", "fine")).outcome == "succeeded"
        return answer


RAISED = {
    "a delay that is a Decimal": (lambda: Retry(after=Decimal(2)), "succeeded"),
    "a Retry with no delay": (Later, "succeeded"),
    "a Refuse with no code": (OutOfStock, "not_executed"),
    "a Failure with no kind": (Vague, "unknown"),
    "deep details": (lambda: Refuse("NO", "No.", nested(253)), "not_executed"),
    "details that are not JSON": (lambda: OwnError(object()), "unknown"),
    "a lone surrogate": (lambda: OwnError("\ud800"), "unknown"),
    "an error with no code": (OncewardError, "unknown"),
    "a generator's exit": (GeneratorExit, "unknown"),
}


@pytest.mark.parametrize(("make", "outcome"), RAISED.values(), ids=RAISED)
async def test_an_odd_exception_is_answered(make, outcome):
    app, _ = app_with(raising(make))
    assert (await answer_of(app)).outcome == outcome


async def test_an_error_from_a_client_inside_a_handler_is_as_private_as_any_other():
    app, _ = app_with(raising(lambda: BrokerUnavailableError("secret:9092", "it is down.")))
    error = (await answer_of(app)).error
    assert error["details"] == {"exception": "BrokerUnavailableError"}
    assert "secret" not in error["message"]


async def test_the_error_of_a_doubt_fits_a_record():
    app, do = app_with(raising(lambda: OwnError("x" * 2_000_000)))
    do.reconcile(lambda ctx: None)
    answer = await answer_of(app)
    assert answer.type == "in_doubt"
    assert len(orjson.dumps(answer.error)) <= ERROR_BYTES_MAX


async def test_a_handler_that_cancels_its_own_task_has_failed():
    async def times_itself_out():
        asyncio.get_running_loop().call_later(1, asyncio.current_task().cancel)
        await asyncio.sleep(5)

    app, _ = app_with(times_itself_out)
    assert (await answer_of(app)).outcome == "unknown"


async def test_a_stray_cancellation_of_a_waiting_lane_loses_no_command():
    app = App("odd")

    @app.command("do", effects="state", rate=0.1)
    async def do(ctx, cancels):
        if cancels and ctx.lease_epoch == 1:
            asyncio.get_running_loop().call_later(1, asyncio.current_task().cancel)

    async with Harness(app) as worker:
        await worker.send("s", "do", False)
        await worker.send("s", "do", True)
        assert (await worker.call("s", "do", False)).outcome == "succeeded"


@pytest.mark.parametrize("result", [Receipt(), orjson.Fragment(b"[null]"), orjson.Fragment(b"null,")])
async def test_an_odd_result_leaves_the_command_applied(result):
    async def returns():
        return result

    app, _ = app_with(returns)
    assert (await answer_of(app)).disposition_kind == "applied"


class Panic(BaseException):
    pass


@pytest.mark.parametrize(
    "error",
    [Panic(), asyncio.CancelledError(), OwnError(object()), OncewardError()],
    ids=lambda value: type(value).__name__,
)
async def test_whatever_a_validator_raises_rejects_the_delivery(error):
    def check(value):
        raise error

    app, _ = app_with(None)
    del app.program.handlers["do"]

    @app.command("do")
    async def do(ctx, payload: Annotated[int, AfterValidator(check)]):
        pass

    assert (await answer_of(app, 1)).type == "rejected"


@pytest.mark.parametrize("value", [b'{"a":' + b"[" * 1015, b'{"partition":"0"}', b"\xff"], ids=["deep", "type", "byte"])
def test_an_unreadable_source_header_is_passed_over(value):
    envelope = Envelope(b"{}", None, Origin(1, 2))
    read_headers([(SOURCE_HEADER, value)], envelope)
    assert envelope.source == Origin(1, 2)


@pytest.mark.parametrize("sessions", [1, 60])
async def test_small_commands_with_large_results_do_not_pile_up_in_one_commit(sessions, monkeypatch):
    """PostgreSQL takes no statement over 1 GB, and a `state` lane runs ahead of the commits."""
    app, counts, commit = App("odd"), [], Journal.commit

    async def counting(journal, parts):
        counts.append(sum(block.records for writes in parts for block in writes.blocks))
        return await commit(journal, parts)

    monkeypatch.setattr(Journal, "commit", counting)

    @app.command("fan", effects="state")
    async def fan(ctx):
        for number in range(60):
            ctx.send("read", session_id=f"reader-{number % sessions}")

    @app.command("read", effects="state")
    async def read(ctx):
        return "x" * 800_000

    async with Harness(app) as worker:
        await worker.call("s", "fan")
        await worker.advance(1)
    assert sum(counts) == 61
    assert max(counts) <= 10


@pytest.mark.parametrize("error", [Panic(), OwnError(object()), OutOfStock()], ids=lambda error: type(error).__name__)
async def test_whatever_a_decoder_raises_rejects_the_record(error):
    app = App("odd", source="theirs")

    @app.command("do")
    async def do(ctx):
        pass

    @app.decode
    async def decode(record):
        raise error

    async with Harness(app) as worker:
        answer = await worker.feed(SourceRecord(b"{}", None, (), "theirs", 0, 0, 0))
    assert (answer.type, answer.error["code"]) == ("rejected", "DECODER_FAILED")
