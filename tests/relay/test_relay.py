"""Records of a source topic become commands, rejections or nothing, and none is lost on the way."""

import asyncio

import orjson
import pytest
from confluent_kafka.admin import AdminClient

from onceward import Refuse, Retry, Settings, SourceRecord
from onceward.errors import BrokerUnavailableError
from onceward.inspect import dead_letters
from onceward.kafka import embedded
from onceward.kafka.connection import Connection
from onceward.kafka.follow.reader import Reader
from onceward.kafka.produce import Producer
from onceward.relay.progress import HOLD_AFTER
from tests.rig import eventually

TRACE = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def click(record):
    return record.command("s", "click", record.json())


async def test_each_record_is_applied_skipped_or_rejected_byte_for_byte(rig, foreign):
    def decode(record):
        match record.value:
            case b"skip":
                return None
            case b"refuse":
                raise Refuse("TOO_OLD", "That format is retired.")
            case b"raise":
                raise KeyError("a secret")
            case b"no session":
                return record.command("", "click")
            case b"misspelt":
                return record.command("s", "clik")
            case b"pinned":
                return record.command("s", "click", {"n": 0}, lease_epoch=1)
            case b"text":
                return "click"
        return click(record)

    bad = {
        b"\xff\x00 not JSON": "MALFORMED_RECORD",
        None: "MALFORMED_RECORD",
        b'{ "n" : "one" }': "INVALID_PAYLOAD",
        b"refuse": "TOO_OLD",
        b"raise": "DECODER_FAILED",
        b"no session": "INVALID_MEMBER",
        b"misspelt": "UNKNOWN_KIND",
        b"pinned": "INVALID_MEMBER",
        b"text": "INVALID_MEMBER",
    }
    headers = [("traceparent", TRACE), ("onceward-source", b'{"partition":9,"offset":9}'), ("empty", None)]
    written = [1, b"skip", *bad, b'\xef\xbb\xbf{"n": 2}\r\n']
    foreign.write(written, key=b"\xfekey", headers=headers)
    async with rig.worker(foreign.app(decode), start_from="earliest"):
        await foreign.until_handled(2)
        await foreign.until_committed(len(written))

    assert foreign.handled == [1, 2]
    answers = sorted(await rig.read(at_least=len(written) - 1), key=lambda answer: answer["source"]["offset"])
    offsets = [0, *range(2, len(written))]
    assert [each["source"] for each in answers] == [
        {"topic": foreign.topic, "partition": 0, "offset": offset} for offset in offsets
    ]
    assert [each["type"] for each in answers] == ["settled", *["rejected"] * len(bad), "settled"]
    assert [each["error"]["code"] for each in answers[1:-1]] == list(bad.values())
    assert b"secret" not in orjson.dumps(answers)
    assert [(each.key(), each.value()) for each in rig.records("dead-letters")] == [(b"\xfekey", raw) for raw in bad]
    assert all(("traceparent", TRACE) in each.headers() for each in rig.records("commands"))
    assert len(rig.records("clicks")) == len(written)


async def test_a_rejected_record_cannot_be_redriven_past_the_decoder(rig, foreign):
    foreign.write([b'{"session_id": "s", "command_id": "c", "command_kind": "click", "payload": {"n": 1}}'])
    async with rig.worker(foreign.app(), start_from="earliest"):
        await foreign.until_committed(1)
    (letter,) = [letter async for letter in dead_letters.read(rig.name, rig.settings())]
    with pytest.raises(dead_letters.NotRedrivableError, match="source topic"):
        dead_letters.redriven(letter, letter.at_ms, None, force=True)


async def test_a_bad_deploy_burns_nothing(rig, foreign, caplog, monkeypatch):
    monkeypatch.setattr("onceward.relay.relay.RECORDS_PER_POLL", 50)
    foreign.write(range(150))
    foreign.write(range(150, 170), partition=1)

    def broken(record):
        return None if record.offset % 2 else record.json()["renamed"]

    async with rig.worker(foreign.app(broken), start_from="earliest"):
        await eventually(lambda: "are held" in caplog.text)
    assert await foreign.committed() <= 0
    assert rig.records("dead-letters") == []

    async with rig.worker(foreign.app()):
        await eventually(lambda: len(foreign.handled) == 170)
    assert [number for number in foreign.handled if number < 150] == list(range(150))


async def test_a_run_of_bad_records_is_rejected_once_a_good_one_follows(rig, foreign, caplog):
    foreign.write([b"junk"] * 3 * HOLD_AFTER)
    async with rig.worker(foreign.app(), start_from="earliest"):
        await eventually(lambda: "are held" in caplog.text)
        foreign.write([1, b"a lone one, at the end"])
        await foreign.until_committed(3 * HOLD_AFTER + 2)
        await foreign.until_handled(1)
    assert len(rig.records("dead-letters")) == 3 * HOLD_AFTER + 1


async def test_a_decoder_outlasts_an_outage_of_what_it_needs(rig, foreign, caplog):
    registry = {"is_down": True, "busy_for": 3}

    async def decode(record):
        if registry["is_down"]:
            raise asyncio.CancelledError if record.offset % 2 else ConnectionError
        if record.offset == 5 and registry["busy_for"]:
            registry["busy_for"] -= 1
            raise Retry(after=0)
        return click(record)

    foreign.write(range(20))
    async with rig.worker(foreign.app(decode), start_from="earliest"):
        await eventually(lambda: "are held" in caplog.text)
        registry["is_down"] = False
        await foreign.until_handled(19)
    assert foreign.handled == list(range(20))
    assert rig.records("dead-letters") == []


async def test_no_offset_is_committed_before_the_broker_has_the_command(rig, foreign, monkeypatch):
    publish = Producer.publish

    async def refusing_commands(producer, messages):
        if messages[0].topic == "commands":
            refused.append(True)
            raise BrokerUnavailableError("here", "it is down.")
        await publish(producer, messages)

    refused = []
    foreign.write([1])
    with monkeypatch.context() as patch:
        patch.setattr(Producer, "publish", refusing_commands)
        async with rig.worker(foreign.app(), start_from="earliest"):
            await eventually(lambda: refused)
    assert await foreign.committed() <= 0
    async with rig.worker(foreign.app()):
        await foreign.until_handled(1)


async def test_workers_come_and_go_and_each_record_applies_once_in_order(rig, foreign):
    def members():
        return len(foreign.admin.describe_consumer_groups([foreign.group])[foreign.group].result().members)

    def write(numbers):
        for partition in (0, 1):
            foreign.write(numbers[partition::2], partition)

    async with rig.worker(foreign.app()):
        await foreign.until_committed(0)
        write(range(100))
        async with rig.worker(foreign.app()):
            await eventually(lambda: members() == 2)
            write(range(100, 200))
        write(range(200, 300))
        await eventually(lambda: len(foreign.handled) >= 300)
    for partition in (0, 1):
        assert [number for number in foreign.handled if number % 2 == partition] == list(range(partition, 300, 2))


async def test_reading_a_missing_topic_does_not_create_it():
    # Unlike the shared Kafka, this broker creates any topic that a client allows it to.
    with embedded.embedded_broker() as address:
        embedded.create_topics(address, ["present"])
        reader = Reader(Connection(Settings(bootstrap=address)), "deleted")
        reader.seek({0: 0})
        await reader.read(0.1)
        await reader._consumer._client.force_metadata_update()
        await reader.close()
        admin = AdminClient({"bootstrap.servers": address})
        assert set(admin.list_topics(timeout=30).topics) == {"present"}


def test_the_default_id_names_one_record_and_always_fits():
    record = SourceRecord(b"{}", topic="t" * 249, partition=2**31 - 1, offset=2**63 - 1, timestamp_ms=2**63 - 1)
    assert len(record.command("s", "click")["command_id"]) <= 256
    places = [{}, {"topic": "other"}, {"partition": 1}, {"offset": 1}, {"timestamp_ms": 1}]
    assert len({SourceRecord(b"{}", **place).id for place in places}) == len(places)
    assert record.command("s", "click", command_id="mine")["command_id"] == "mine"
