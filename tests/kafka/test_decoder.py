"""Our decoder, against aiokafka's own loop over the same bytes."""

import random
import struct

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c

from onceward.kafka.adapter.decoder import Decoder
from onceward.kafka.adapter.lenient import LenientBatches

ABORT, COMMIT = struct.pack(">hh", 0, 0), struct.pack(">hh", 0, 1)
PLENTY = 10**9


def batch(base, span, records, codec=0, producer=-1, is_control=False):
    """One that covers `span` offsets, whichever of them still have a record."""
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, PLENTY)
    for delta, key, value, headers in records:
        builder.append(delta, 1, key, value, headers)
    raw = builder.build()
    raw[22] |= 0x20 * is_control
    struct.pack_into(">q", raw, 0, base)
    struct.pack_into(">i", raw, 23, span - 1)
    return with_crc(raw)


def with_crc(raw):
    struct.pack_into(">I", raw, 17, calc_crc32c(bytes(raw[21:])))
    return bytes(raw)


def plain(base, count):
    return batch(base, count, [(delta, b"k", b"v", [("name", b"")]) for delta in range(count)])


def random_log(chance):
    """Interleaved transactions, compacted batches, gaps and every codec."""
    raw, aborted, begun, offset = b"", [], {}, 0
    for _ in range(chance.randint(1, 25)):
        producer, span = chance.choice([-1, 1, 2]), chance.randint(1, 12)
        if producer in begun and chance.random() < 0.5:
            marker, first, span = chance.choice([ABORT, COMMIT]), begun.pop(producer), 1
            aborted += [(producer, first)] if marker == ABORT else []
            raw += batch(offset, 1, [(0, marker, b"", [])], 0, producer, is_control=True)
        else:
            if producer >= 0:
                begun.setdefault(producer, offset)
            kept = [delta for delta in range(span) if chance.random() < 0.8]
            records = [(each, chance.choice([None, b"key"]), chance.choice([None, b"x" * 200]), []) for each in kept]
            raw += batch(offset, span, records, chance.randrange(5) if records else 0, producer)
        offset += span + chance.choice([0, 0, 3])
    return raw, aborted


def shown(records):
    return [(each.offset, each.key, each.value, list(each.headers)) for each in records]


def drain(decoder, count, room=PLENTY):
    found = []
    while not decoder.is_finished:
        start = decoder.next_fetch_offset
        records, _ = decoder.take(count, room)
        assert len(records) <= count
        assert sum(len(each.key or b"") + len(each.value or b"") for each in records[:-1]) < room
        assert all(start <= each.offset < decoder.next_fetch_offset for each in records)
        found += shown(records)
    return found


@pytest.mark.parametrize("kind", [MemoryRecords, LenientBatches])
def test_it_gives_what_aiokafka_does_however_it_is_cut(kind):
    for seed in range(300):
        chance = random.Random(seed)
        raw, aborted = random_log(chance)
        start = chance.randrange(MemoryRecords(raw).next_batch().next_offset)
        place = TopicPartition("topic", 0)
        theirs = PartitionRecords(place, MemoryRecords(raw), aborted, start, None, None, True, READ_COMMITTED)
        ours = Decoder(kind(raw), aborted, start)
        found = drain(ours, chance.choice([1, 5, 2000]), chance.choice([1, 700, len(raw) + 1, PLENTY]))
        assert (found, ours.next_fetch_offset, ours.error) == (shown(theirs), theirs.next_fetch_offset, None), seed


@pytest.mark.parametrize("codec", [0, 1])
def test_the_old_format_is_read(codec):
    builder = LegacyRecordBatchBuilder(1, codec, PLENTY)
    for offset in range(5):
        builder.append(offset, 1, None, b"x" * 200)
    raw = builder.build()
    if codec:
        # The broker gives a compressed set the offset of its last record.
        struct.pack_into(">q", raw, 0, 4)
    decoder = Decoder(MemoryRecords(bytes(raw)), None, 2)
    assert [offset for offset, *_ in drain(decoder, 2)] == [2, 3, 4]
    assert (decoder.next_fetch_offset, decoder.error) == (5, None)


def test_a_marker_that_compaction_has_emptied_is_passed():
    decoder = Decoder(MemoryRecords(batch(0, 1, [], 0, 1, is_control=True) + plain(1, 1)), None, 0)
    assert (len(drain(decoder, 10)), decoder.next_fetch_offset, decoder.error) == (1, 2, None)


def test_it_stops_before_a_corrupt_batch():
    decoder = Decoder(MemoryRecords(plain(0, 3) + plain(3, 3)[:-1] + b"\x01" + plain(6, 3)), None, 0)
    assert (len(drain(decoder, 10)), decoder.next_fetch_offset) == (3, 3)
    assert isinstance(decoder.error, CorruptRecordException)


@pytest.mark.parametrize("count", [2, 3, 10])
def test_the_lenient_decoder_goes_on_from_a_header_name_that_is_not_utf8(count):
    odd = batch(0, 5, [(delta, None, b"v", [("??" if delta == 3 else "name", b"")]) for delta in range(5)])
    raw = with_crc(bytearray(odd.replace(b"??", b"\xff\xfe")))
    strict = Decoder(MemoryRecords(raw), None, 0)
    assert (len(drain(strict, count)), strict.next_fetch_offset, type(strict.error)) == (3, 3, UnicodeDecodeError)
    assert [offset for offset, *_ in drain(Decoder(LenientBatches(raw), None, 3), count)] == [3, 4]
