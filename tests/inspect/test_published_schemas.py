"""`onceward schema`, held against the records of a real run and against AsyncAPI's own schema."""

import asyncio
import json
import subprocess
import tarfile
from collections.abc import Callable

import pytest
from jsonschema import Draft7Validator, Draft202012Validator
from referencing import Registry

from onceward import App, Settings
from onceward.errors import SetupError
from onceward.inspect.schemas import Catalog, asyncapi_document
from onceward_contracts.problem import OncewardError
from onceward_contracts.wire import read_command
from tests.api.shop import FAULTY, NOTE, command, shop
from tests.api.wire import answers_to, dead_letters, headers_of
from tests.rig import ONCEWARD
from tests.servers.cache import cached_folder

SPECS = "@asyncapi/specs@6.11.1"
UUID = "0b0f3c1e-6a54-4f0e-9d5c-3f1b2a7c8d9e"
PRINCIPAL = {"tenant": "t", "subject": "s", "kind": "actor"}
SOUND = [
    *(command("charge", {"cents": cents}, session_id=f"s{cents}") for cents in (0, 1, 2, 3, 50)),
    command("charge", {"cents": 50}, session_id="s50"),
    command("charge", {"cents": 9, "pay": {"method": "bank", "iban": ""}, "window": ["2031-03-09", 2]}),
    command("cards/deal:v2", {"card": {"suit": "cups"}, "event": {"at": 1}}, command_id="deal"),
    {"session_id": "s", "command_id": "bare", "command_kind": "cards/deal:v2"},
    command("add", NOTE, command_id="add", metadata={"via": "agent"}),
    command("ping", [1], command_id="all", runtime_command_id=UUID, lease_epoch=1, attempt_id="a", principal=PRINCIPAL),
    command("ping", command_id="nulls", lease_epoch=None, blocks=[], gate_response=None, metadata=None),
    command("ping", command_id="late", start_by="2001-03-09T07:05:00+01:00"),
]


@pytest.fixture(scope="module")
def asyncapi_validator():
    def fetch(folder):
        subprocess.run(["npm", "pack", "--silent", SPECS], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        with tarfile.open(next(folder.glob("*.tgz"))) as package:
            (folder / "3.0.0.json").write_bytes(package.extractfile("package/schemas/3.0.0-without-$id.json").read())

    schema = json.loads((cached_folder("asyncapi", SPECS, fetch) / "3.0.0.json").read_bytes())
    # With an empty registry, nothing is fetched.
    return Draft7Validator(schema, registry=Registry())


def references(node):
    if isinstance(node, dict) and isinstance(node.get("$ref"), str):
        yield node["$ref"]
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from references(inner)


def check_asyncapi(validator, document):
    assert [error.message for error in validator.iter_errors(document)] == []
    for reference in references(document):
        target = document
        for step in reference.split("/")[1:]:
            target = target[step]


def on_channel(document, topic, part="payload"):
    forms = [message[part] for message in document["channels"][topic]["messages"].values()]
    return Draft7Validator({"oneOf": forms, "components": document["components"]}, registry=Registry())


async def test_real_records_fit_both_documents_and_faulty_commands_fit_neither(rig, asyncapi_validator):
    async def printed(*flags):
        run = await rig.cli("schema", "tests.api.shop:app", *flags)
        assert run.returncode == 0, run.stderr
        return json.loads(run.stdout)

    faulty = [each for each, _, _ in FAULTY]
    async with rig.worker(shop(rig.name), partitions=1):
        answers = await answers_to(rig, [*faulty, *SOUND])
        letters = await dead_letters(rig, len(faulty) + 1)
    schema, document = await asyncio.gather(printed("--record", "answer"), printed("--asyncapi"))
    Draft202012Validator.check_schema(schema)
    check_asyncapi(asyncapi_validator, document)
    assert schema["$ref"] == "#/$defs/Answer"
    assert document["channels"]["dead_letters"]["address"] == f"{rig.name}.dead-letters"
    assert document["channels"]["commands"]["messages"]["Command.charge"]["description"] == "Take a payment."

    assert [answer["type"] == "rejected" for answer in answers] == [True] * len(faulty) + [False] * len(SOUND)
    endings = {answer.get("disposition_kind", answer["type"]) for answer in answers}
    assert endings == {"rejected", "in_doubt", "applied", "no_op", "refused"}
    events, leases = await rig.read("events", at_least=1), await rig.read("leases", at_least=1)
    headers = [headers_of(letter) for letter in letters]
    for name, channel, fitting, unfitting in [
        ("Command", on_channel(document, "commands"), SOUND, faulty),
        ("Answer", on_channel(document, "settlements"), answers, [answers[-1] | {"outcome": "fine"}, *events]),
        ("Event", on_channel(document, "events"), events, answers),
        ("Announcement", on_channel(document, "leases"), leases, events),
        ("DeadLetterHeaders", on_channel(document, "dead_letters", "headers"), headers, [{}]),
    ]:
        for validator in (channel, Draft202012Validator(schema | {"$ref": f"#/$defs/{name}"}, registry=Registry())):
            assert [each for each in fitting if not validator.is_valid(each)] == []
            assert [each for each in unfitting if validator.is_valid(each)] == []

    # Readers must allow for new members, so validation alone would miss one that is not described.
    answer_names = {"settled": "Settled", "in_doubt": "InDoubt", "rejected": "Rejected"}
    described = [(answer_names[answer["type"]], answer) for answer in answers]
    for name, record in [*described, ("Event", events[0]), ("Announcement", leases[0])]:
        assert record.keys() == schema["$defs"][name]["properties"].keys()


def test_the_built_in_kinds_are_described_as_the_worker_reads_them(asyncapi_validator):
    app = App("agent")

    @app.turn
    async def reply(turn, blocks): ...

    def is_read(record):
        try:
            return bool(read_command(record))
        except OncewardError:
            return False

    members = [
        {},
        {"blocks": []},
        {"blocks": [{"type": "text", "text": "Hi"}]},
        {"blocks": [{"type": "text"}], "metadata": {"via": "web"}},
        {"blocks": [{"text": "Hi"}]},
        {"payload": {"turn_id": "t"}},
        {"payload": {"turn": "t"}},
        {"gate_response": {"gate_id": UUID, "action": "approve", "values": {"a": 1}, "source": {"kind": "policy"}}},
        {"gate_response": {"gate_id": "g"}},
    ]
    kinds = ["create", "input", "interrupt", "gate_response", "restore"]
    records = [command(kind) | each for kind in kinds for each in members]
    validator = Draft202012Validator(Catalog(app).json_schema())
    assert [each for each in records if validator.is_valid(each) != is_read(each)] == []
    assert not Draft202012Validator(Catalog(shop("shop")).json_schema()).is_valid(command("restore"))
    document = asyncapi_document(Catalog(app), Settings(events_topic="stream"), "2")
    check_asyncapi(asyncapi_validator, document)
    assert document["channels"]["events"]["address"] == "stream"
    assert not asyncapi_validator.is_valid(document | {"operations": {"receive_commands": {"action": "listen"}}})


def test_a_payload_with_no_json_schema_is_named():
    app = App("odd")

    @app.command("call")
    async def call(ctx, function: Callable[[], int]): ...

    with pytest.raises(SetupError, match="payload of 'call' has no JSON Schema"):
        Catalog(app)


def test_what_an_app_prints_stays_out_of_the_document(tmp_path):
    (tmp_path / "noisy.py").write_text("from onceward import App\nprint('loading')\napp = App('noisy')\n")
    run = subprocess.run([ONCEWARD, "schema", "noisy:app"], cwd=tmp_path, capture_output=True, check=True)
    assert json.loads(run.stdout)["$ref"] == "#/$defs/Command"
