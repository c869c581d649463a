"""Whatever another client can put on the commands topic."""

import asyncio
import random

import orjson
from aiokafka import AIOKafkaProducer
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka import Producer, TopicPartition

from onceward.kafka.adapter import buffers
from onceward.kafka.connection import Connection
from onceward.kafka.follow import fetcher
from onceward.kafka.follow.reader import Reader
from onceward.kafka.produce import partition_for
from onceward_contracts import wire
from tests.chaos.scene import command

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


async def test_two_clients_with_different_partitioners_share_sessions(scene):
    sessions = [f"s{number}" for number in range(40)]
    async with scene.worker_here(), scene.rig.client() as client:
        await scene.send([command(session, "theirs", "charge") for session in sessions])
        await scene.send([command(session, "unkeyed", "charge") | {"key": None} for session in sessions])
        for session in sessions:
            await client.send(session, "charge", command_id="theirs")
            await client.send(session, "charge", command_id="ours")
        report = await scene.assert_sound(applied_min=120)

    theirs = scene.rig.records("commands")
    assert any(record.key() and record.partition() != partition_for(record.key(), 4) for record in theirs)
    assert (report.totals["deliveries"], report.totals["effects"]) == (160, 120)


async def test_every_codec_is_read(scene):
    def records(codec):
        # A batch that would not shrink is sent as it is.
        return [command(f"s{number % 7}", f"{codec}-{number}", filler="abc" * 300) for number in range(200)]

    await asyncio.gather(*(scene.send(records(codec), **{"compression.type": codec}) for codec in CODECS))
    async with scene.worker_here():
        await scene.assert_sound(applied_min=200 * len(CODECS))


def write_transactions(scene, *transactions):
    producer = Producer({"bootstrap.servers": scene.rig.bootstrap, "transactional.id": scene.rig.name})
    producer.init_transactions(90)
    for commits, records in transactions:
        producer.begin_transaction()
        for record in records:
            producer.produce(scene.topic, **record)
        producer.flush(90)
        (producer.commit_transaction if commits else producer.abort_transaction)(90)


async def test_aborted_records_are_never_applied_and_trailing_markers_leave_no_lag(scene):
    def everywhere(name):
        return [command(f"s{partition}", name, "charge", partition=partition) for partition in range(4)]

    transactions = [(False, everywhere("aborted")), (True, everywhere("kept")), (False, everywhere("aborted-last"))]
    await asyncio.to_thread(write_transactions, scene, *transactions)
    async with scene.worker_here():
        await scene.until_committed(dict.fromkeys(range(4), 6))
        await scene.assert_sound(applied_min=4)
    assert {entry.command_id for entry in scene.ledger.entries()} == {"kept"}


async def test_markers_are_passed_while_another_partition_is_never_idle(scene):
    await asyncio.to_thread(write_transactions, scene, (False, [command("quiet", "aborted", partition=1)]))
    await scene.send([command("busy", str(number), partition=0) for number in range(1000)])
    reader = Reader(Connection(scene.rig.settings()), scene.topic)
    reader.seek({0: 0, 1: 0})
    try:
        while reader.positions[1] < 2:
            await reader.read(count=1)
            await asyncio.sleep(0.05)
            assert reader.positions[0] < 1000
    finally:
        await reader.close()


class NotUtf8(str):
    """Python's clients take only text for a header's name. Those of other languages take any bytes."""

    def encode(self, *_):
        return b"\xff\xfe"


async def test_a_header_name_that_is_not_utf8_stops_nothing(scene, monkeypatch):
    monkeypatch.setattr("aiokafka.producer.message_accumulator.DefaultRecordBatchBuilder", _DefaultRecordBatchBuilderPy)

    async def send_batch(partition, codec, ids, odd):
        batch = BatchBuilder(1_000_000, codec, is_transactional=True)
        for command_id in ids:
            headers = [(NotUtf8("odd"), b"value"), ("empty", None)] if command_id in odd else []
            value = command(f"s{partition}", command_id)["value"]
            batch.append(timestamp=None, key=None, value=value, headers=headers)
        await (await producer.send_batch(batch, scene.topic, partition=partition))

    expected = {"s0": [], "s1": []}
    async with AIOKafkaProducer(bootstrap_servers=scene.rig.bootstrap, transactional_id=scene.rig.name) as producer:
        await producer.partitions_for(scene.topic)
        for codec in range(len(CODECS)):
            # More than one poll takes, with the first odd name in the second poll or at the very start.
            ids = [f"{codec}-{number}" for number in range(1100)]
            async with producer.transaction():
                await send_batch(0, codec, ids, odd={ids[1050], ids[-1]} if codec % 2 else {ids[0]})
                await send_batch(1, codec, ids[:100], odd=())
            expected["s0"] += ids
            expected["s1"] += ids[:100]
        await producer.begin_transaction()
        await send_batch(0, 0, ["aborted"], odd={"aborted"})
        await producer.abort_transaction()
    monkeypatch.undo()

    async with scene.worker_here():
        await scene.until_settled()
    answers = await scene.rig.read()
    assert {answer["disposition_kind"] for answer in answers} == {"applied"}
    for session_id, ids in expected.items():
        answered = [answer["command_id"] for answer in answers if answer["session_id"] == session_id]
        assert list(dict.fromkeys(answered)) == ids
    assert not any(answer["duplicate"] for answer in answers)


def sized(size: int, filler: bytes | None = None) -> bytes:
    start = b'{"session_id":"s","command_id":"large","command_kind":"count","payload":"'
    return start + (filler or b"x" * size)[: size - len(start) - 2] + b'"}'


def with_members(**members) -> bytes:
    return orjson.dumps({"session_id": "s", "command_id": "bad", "command_kind": "count"} | members)


async def test_bad_records_are_rejected_and_dead_lettered_and_their_partition_goes_on(scene):
    bad = [
        (b"charge 12 euros", "MALFORMED_RECORD", "not JSON"),
        (b"\xff\xfe\x00binary", "MALFORMED_RECORD", "not JSON"),
        (with_members()[:-5], "MALFORMED_RECORD", "not JSON"),
        (b"[1, 2]", "MALFORMED_RECORD", "not an object"),
        (b"null", "MALFORMED_RECORD", "not an object"),
        (None, "MALFORMED_RECORD", "no value"),
        (b"", "MALFORMED_RECORD", "no value"),
        (with_members(session_id=17), "INVALID_MEMBER", "session_id"),
        (with_members(lease_epoch="1"), "INVALID_MEMBER", "lease_epoch"),
        (with_members(lease_epoc=1), "UNKNOWN_MEMBER", "lease_epoch"),
        (with_members(command_kind="cuont"), "UNKNOWN_KIND", "count"),
        (with_members()[:-1] + b',"payload":' + b"[" * 200 + b"]" * 200 + b"}", "TOO_DEEP", "128"),
        (b"[" * 500_000, "TOO_DEEP", "128"),
        (sized(1_000_001, random.Random(1).randbytes(500_001).hex().encode()), "TOO_LARGE", "1,000,001"),
        (sized(30_000_000), "TOO_LARGE", "30,000,000"),
    ]
    records = []
    for number, (value, _, _) in enumerate(bad):
        records += [{"key": b"\xff%d" % number, "value": value, "partition": 0}, command("s", str(number), partition=0)]
    await scene.send(records, **{"compression.type": "zstd", "message.max.bytes": 10**8, "batch.num.messages": 1})

    async with scene.worker_here():
        await scene.assert_sound(applied_min=len(bad))
    answers = {answer["source"]["offset"]: answer for answer in await scene.rig.read()}
    letters = {letter.key(): letter for letter in scene.rig.records("dead-letters")}
    assert len(letters) == len(bad)
    for number, (value, code, cause) in enumerate(bad):
        answer, letter = answers[2 * number], letters[b"\xff%d" % number]
        headers = dict(letter.headers())
        assert (answer["type"], answer["error"]["code"]) == ("rejected", code)
        assert cause in answer["error"]["message"]
        is_exact = letter.value() == value
        assert is_exact, f"dead letter {number} differs"
        assert orjson.loads(headers[wire.ERROR_HEADER]) == answer["error"]
        assert orjson.loads(headers[wire.SOURCE_HEADER]) == {"partition": 0, "offset": 2 * number}


async def test_a_record_too_large_for_any_topic_is_dead_lettered_without_its_bytes(scene):
    records = [{"value": sized(70_000_000), "partition": 0}, command("s", "next", partition=0)]
    await scene.send(records, **{"compression.type": "zstd", "message.max.bytes": 10**8})
    async with scene.worker_here():
        await scene.assert_sound()
    (letter,) = scene.rig.records("dead-letters")
    assert (letter.value(), dict(letter.headers())[wire.OMITTED_HEADER]) == (None, b"70000000")


async def test_a_key_too_large_for_any_topic_does_not_stop_the_outbox(scene):
    records = [{"key": b"k" * 70_000_000, "value": None, "partition": 0}, command("s", "next", partition=0)]
    await scene.send(records, **{"compression.type": "zstd", "message.max.bytes": 10**8})
    async with scene.worker_here():
        await scene.assert_sound()
    (letter,) = scene.rig.records("dead-letters")
    assert (letter.key(), letter.value()) == (b"k" * 256, None)


async def test_a_poll_is_bounded_in_bytes_however_well_its_records_compress(scene):
    size = 500_000
    await scene.send([{"value": sized(size), "partition": 0}] * 60, **{"compression.type": "zstd"})
    reader = Reader(Connection(scene.rig.settings()), scene.topic)
    reader.seek({0: 0})
    offsets = []
    try:
        while len(offsets) < 60:
            records = (await reader.read(count=fetcher.RECORDS_PER_POLL)).get(0, ())
            assert len(records) * size <= buffers.BYTES_PER_TAKE + size
            offsets += [record.offset for record in records]
    finally:
        await reader.close()
    assert offsets == list(range(60))


async def test_a_checkpoint_that_has_aged_out_is_reported_and_reading_goes_on(scene, caplog):
    await scene.send([command("s", "before", partition=0)])
    async with scene.worker_here():
        await scene.until_settled()
    await scene.send([command("s", name, partition=0) for name in ("gone-1", "gone-2", "after")])
    for deletion in scene.admin.delete_records([TopicPartition(scene.topic, 0, 3)]).values():
        await asyncio.to_thread(deletion.result)

    async with scene.worker_here():
        await scene.until_settled()
    assert [answer["command_id"] for answer in await scene.rig.read()] == ["before", "after"]
    assert f"Offset 1 of {scene.topic}, partition 0, is gone. Reading goes on from the earliest, 3" in caplog.text
