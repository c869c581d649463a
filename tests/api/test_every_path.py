"""A value arrives equal to itself on every path, or the send fails and names the field."""

import asyncio
import itertools
import re

import orjson
import pydantic
from hypothesis import HealthCheck, event, given, settings
from hypothesis import strategies as st

from onceward import App, Client, SourceRecord
from onceward.api.payloads import Shape
from onceward.testing import Harness
from onceward_contracts import Admitted, UnencodableError, ValidationError
from onceward_contracts.roundtrip import parts_of
from onceward_contracts.wire import decode_command
from tests.api.generated import TYPES
from tests.roles.direct.ledger_app import runtime_id

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
CASES = TYPES.flatmap(lambda typed: st.tuples(st.just(typed), typed.values))
TYPED_PATHS = ("harness", "ctx.send", "timer", "turn.send", "decoder", "gate data", "gate values")
PLAIN_PATHS = ("state", "result", "event", "turn event", "memory", "history")


class Refused:
    def __init__(self, path):
        self.path = path


def set_fields(value):
    """Which fields count as set, all through a value. A drawn `reference` must be written, and so is set."""
    own = value.model_fields_set - {"reference"} if isinstance(value, pydantic.BaseModel) else None
    return own, [set_fields(part) for part in (parts_of(value) or {}).values()]


def judge(typed, value, got, path):
    if isinstance(got, Refused):
        assert typed.may_refuse, (path, got.path)
        holds_fields = parts_of(value) is not None
        assert re.match(r"(payload|result|state|event|data|memory|entry|gate_response)", got.path), (path, got.path)
        assert not holds_fields or re.search(r"[.\[]", got.path), (path, got.path)
    else:
        assert got == value, path


def courier(annotation, value, got):
    app = App("courier", source="theirs")

    def attempt(path, send):
        try:
            send()
        except UnencodableError as error:
            got[path] = Refused(error.path)

    async def take(ctx, payload):
        got[ctx.command_id] = payload

    async def gate(turn, response, data):
        got.setdefault("gate data", data["it"])
        got.setdefault("gate values", response.values["it"] if response.values else None)

    take.__annotations__["payload"] = annotation
    gate.__annotations__["data"] = dict[str, annotation]
    app.command("take")(take)
    ask = app.gate("ask", actions=["go", "bare"], values={"go": dict[str, annotation]})(gate)
    app.decode(lambda record: record.command("s", "take", value, command_id="decoder"))

    @app.command("pass_on", effects="state")
    async def pass_on(ctx):
        attempt("ctx.send", lambda: ctx.send("take", value, command_id="ctx.send"))
        attempt("timer", lambda: ctx.send("take", value, delay=1, command_id="timer"))
        attempt("event", lambda: ctx.emit("event", value))
        return value

    @app.command("keep", effects="state")
    async def keep(ctx):
        ctx.state["it"] = value

    @app.turn
    async def reply(turn, blocks):
        if blocks[0]["text"] == "remember":
            turn.memory["it"] = value
            return None
        attempt("turn.send", lambda: turn.send("take", value, command_id="turn.send"))
        attempt("turn event", lambda: turn.emit("turn event", value))
        attempt("history", lambda: turn.record(value))
        for path, plain in [("history", entry) for entry in await turn.history()]:
            got[path] = plain
        got.setdefault("memory", turn.memory.get("it"))
        attempt("gate data", lambda: ask.open("?", {"it": value}))
        return ask.open("?", {"it": value}) if "gate data" not in got else None

    return app


async def travel(annotation, value):
    got = {}
    async with Harness(courier(annotation, value, got)) as worker:

        def note(path, error, plain):
            got[path] = Refused(error["details"]["path"]) if error else plain

        try:
            await worker.send("s", "take", value, command_id="harness")
        except UnencodableError as error:
            got["harness"] = Refused(error.path)
        if error := (await worker.feed(SourceRecord(b""))).error:
            note("decoder", error, None)
        answer = await worker.call("s", "pass_on")
        note("result", answer.error, answer.result)
        note("state", (await worker.call("s", "keep")).error, (await worker.state("s")).get("it"))
        await worker.input("s", "remember")
        for failure in (each for each in worker.events() if each.name == "turn_failed"):
            note("memory", failure.data["error"], None)
        await worker.input("s", "go")
        if gates := await worker.gates():
            await worker.respond("s", gates[0].gate_id, "go", {"it": value})
        else:
            got["gate values"] = got["gate data"]
        await worker.advance(2)
        got |= {each.name: each.data for each in worker.events() if each.name in ("event", "turn event")}
    return got


@settings(seeded, max_examples=200)
@given(CASES)
def test_through_a_worker(case):
    typed, value = case
    got = asyncio.run(travel(typed.annotation, value))
    event("refused" if isinstance(got["harness"], Refused) else "arrived")
    assert set(got) == {*TYPED_PATHS, *PLAIN_PATHS}
    reader = pydantic.TypeAdapter(typed.annotation)
    for path, each in got.items():
        is_plain = path in PLAIN_PATHS and not isinstance(each, Refused)
        judge(typed, value, reader.validate_json(orjson.dumps(each)) if is_plain else each, path)
        if path in TYPED_PATHS and not typed.may_refuse:
            assert set_fields(each) == set_fields(value), path


@settings(seeded, max_examples=600)
@given(CASES)
def test_through_the_seam(case):
    typed, value = case
    admitted = Admitted(command_id="c", runtime_command_id=runtime_id("c"), kind="take", lease_epoch=1, payload=value)
    try:
        got = Shape(typed.annotation, "take").check(admitted.checked(["take"]).get("payload"))
    except ValidationError as error:
        assert error.field == "payload"
        got = Refused(error.__cause__.path)
    judge(typed, value, got, "seam")


def test_through_a_client_and_kafka(rig):
    client, numbers, sent = Client(rig.name, rig.settings()), itertools.count(), {}

    @settings(seeded, max_examples=200)
    @given(CASES)
    def send(case):
        command_id = str(next(numbers))
        try:
            runner.run(client.send("s", "take", case[1], command_id=command_id))
            sent[command_id] = case
        except UnencodableError as error:
            judge(*case, Refused(error.path), "client")

    with asyncio.Runner() as runner:
        runner.run(rig.create_topics())
        runner.run(client.__aenter__())
        send()
        runner.run(client.__aexit__())
    commands = [decode_command(record.value()) for record in rig.records("commands")]
    assert len(commands) == len(sent) > 80
    for command in commands:
        typed, value = sent[command.command_id]
        judge(typed, value, Shape(typed.annotation, "take").check(command.payload), "client")
