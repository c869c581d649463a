"""A block: the records of some finished commands, compressed together."""

import struct
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from operator import attrgetter
from zlib import crc32

import zstandard
from msgspec import Raw

from .records import DamagedRecord, Record, UnreadableError, pack, unpack

# PostgreSQL stores a large value in pieces of 2 kB, so a block with fewer would waste more of its last piece.
SLOTS = 64
BYTES_PER_BLOCK = 64_000
IDS_PER_PARTITION = 2**40
_ZSTD_RATIO_MAX = 2**15

Stored = Record | DamagedRecord
_Slots = list[Raw]
_command_id_of, _runtime_id_of = attrgetter("command_id"), attrgetter("runtime_id")


class _Zstd(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstd = _Zstd()


class Block:
    """Finished commands of one kind and disposition. It takes records until it is full or closed.

    It compresses them the moment it is full, and lets them go, while they are still in the CPU's cache.
    """

    __slots__ = ("_records", "_size", "body", "disposition", "keys", "kind", "names")

    def __init__(self, kind: str, disposition: str) -> None:
        self.kind = kind
        self.disposition = disposition
        # The index key of each slot.
        self.keys: list[str] = []
        self._records: list[Record] = []
        self._size = 0
        # Both are empty until it is closed.
        self.names = self.body = b""

    def add(self, index_key: str, record: Record, size: int) -> None:
        self.keys.append(index_key)
        self._records.append(record)
        self._size += size
        if len(self.keys) == SLOTS or self._size >= BYTES_PER_BLOCK:
            self.close()

    def close(self) -> None:
        if records := self._records:
            self.names = names_of([*map(_command_id_of, records), *map(_runtime_id_of, records)])
            self.body, self._records = body_of(records), []

    def record(self, index_key: str) -> Stored:
        slot = self.keys.index(index_key)
        return records_in(self.body, [slot])[0] if self.body else self._records[slot]


def blocks_of(kind: str, disposition: str, by_index_key: Mapping[str, Record]) -> list[Block]:
    blocks: list[Block] = []
    for index_key, record in by_index_key.items():
        if not blocks or blocks[-1].body:
            blocks.append(Block(kind, disposition))
        blocks[-1].add(index_key, record, len(record.raw or b"") + len(record.result or b""))
    for block in blocks[-1:]:
        block.close()
    return blocks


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
