"""A block: the records of some finished commands, compressed together."""

import struct
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

import zstandard
from msgspec import Raw

from onceward_contracts.records import DamagedRecord, Record, UnreadableError, pack, unpack

# PostgreSQL stores a large value in pieces of 2 kB, so a block with fewer would waste more of its last piece.
SLOTS = 64
BYTES_PER_BLOCK = 64_000
IDS_PER_PARTITION = 2**40
_ZSTD_RATIO_MAX = 2**15

Stored = Record | DamagedRecord
_Slots = list[Raw]
_command_id_of, _runtime_id_of = attrgetter("command_id"), attrgetter("runtime_id")


class Block(NamedTuple):
    id: int
    kind: str
    disposition: str
    records: int
    names: bytes
    body: bytes
    # The index key of each slot, between spaces.
    keys: str


class _Zstd(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


def blocks_of(settled: Mapping[tuple[str, str], Mapping[str, Record]], first_id: int) -> Iterator[Block]:
    """`settled` is as a `Batch` has it."""
    for (kind, disposition), by_key in settled.items():
        keys, records = list(by_key), list(by_key.values())
        start = 0
        while start < len(records):
            # Measured on the block itself, which brings its records into the CPU's cache for what follows.
            part = records[start : start + SLOTS]
            size = sum([len(record.raw or b"") + len(record.result or b"") for record in part])
            del part[max(1, BYTES_PER_BLOCK * len(part) // (size + 1)) :]
            names = names_of([*map(_command_id_of, part), *map(_runtime_id_of, part)])
            yield Block(
                first_id, kind, disposition, len(part), names, body_of(part), " ".join(keys[start : start + len(part)])
            )
            first_id, start = first_id + 1, start + len(part)


def names_of(ids: list[str]) -> bytes:
    """Two bytes for each id."""
    return struct.pack(f"<{len(ids)}I", *map(crc32, map(str.encode, ids)))[::2]


def body_of(records: list[Record] | list[Stored]) -> bytes:
    return _zstd.compress(pack(records))


def records_in(body: bytes | None, slots: Iterable[int]) -> list[Stored]:
    """Whatever cannot be read, the block itself included, comes as a `DamagedRecord`."""
    packed: _Slots = []
    with suppress(zstandard.ZstdError, UnreadableError):
        # Room is made for the size that the header claims, before any checksum is read.
        if body and zstandard.frame_content_size(body) <= len(body) * _ZSTD_RATIO_MAX:
            packed = unpack(_zstd.decompress(body), _Slots)
    return [_record(packed[slot]) if slot < len(packed) else DamagedRecord() for slot in slots]


def _record(packed: Raw) -> Stored:
    try:
        return unpack(packed, Record)
    except UnreadableError:
        with suppress(UnreadableError):
            return unpack(packed, DamagedRecord)
        return DamagedRecord(0, bytes(packed))
