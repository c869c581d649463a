"""A rejection reads the same wherever it is met."""

import asyncio

import orjson
import pytest

from onceward import RejectedError
from onceward_contracts import UnknownMemberError
from tests.api.shop import FAULTY, command, shop
from tests.api.wire import answers_to, dead_letters, encoded, headers_of

# Faults of the bytes, or of the command's history, which no schema can see.
UNSEEN = [
    (b"{'session_id': 's'}", "MALFORMED_RECORD", "at character 1"),
    (b"\xff\xfe{\0}\0", "MALFORMED_RECORD", "in UTF-8"),
    (b"[" * 200 + b"]" * 200, "TOO_DEEP", "128 levels"),
    (encoded(command("ping", 0)).replace(b"0", b"1" * 30), "INEXACT_NUMBER", "Send it as a string"),
    (command("ping", lease_epoch=9), "STALE_LEASE_EPOCH", "Pin it to 1"),
    (command("ping", "other", command_id="taken"), "MAPPING_CONFLICT", "differs in payload"),
    (command("charge", {"cents": 5, "windwo": None}), "INVALID_PAYLOAD", "Did you mean 'window'?"),
]


async def test_the_answer_the_dead_letter_the_client_and_the_command_line_agree(rig):
    cases = FAULTY + UNSEEN
    sent = [command("ping", command_id="taken"), *(faulty for faulty, _, _ in cases)]
    async with rig.worker(shop(rig.name), partitions=1), rig.client() as client:
        _, *answers = await answers_to(rig, sent)
        errors = {encoded(faulty): answer["error"] for faulty, answer in zip(sent[1:], answers, strict=True)}
        letters = await dead_letters(rig, len(cases))

        with pytest.raises(RejectedError) as by_worker:
            await client.call("s", "charge", {"cent": 5}, command_id="c", timeout=90)
        with pytest.raises(UnknownMemberError) as by_client:
            await client.call("s", "ping", command_id="c", leaseEpoch=1)
        send = ("send", rig.name, "s", "charge", '{"cent": 5}', "--id", "c", "--wait", "60")
        as_text, as_json = await asyncio.gather(rig.cli(*send), rig.cli(*send, "--json"))

    for answer, (_, code, words) in zip(answers, cases, strict=True):
        assert (answer["type"], answer["error"]["code"]) == ("rejected", code)
        assert words in answer["error"]["message"]
    assert {letter.value(): orjson.loads(headers_of(letter)["onceward-error"]) for letter in letters} == errors
    misspelt = errors[encoded(command("charge", {"cent": 5}))]
    assert by_worker.value.to_wire() == orjson.loads(as_json.stdout)["error"] == misspelt
    assert (as_text.returncode, as_text.stdout) == (1, f"rejected {misspelt['message']} [INVALID_PAYLOAD]\n")
    assert by_client.value.to_wire() == errors[encoded(command("ping", leaseEpoch=1))]
