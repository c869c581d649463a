"""Gathers each session's trail from blocks that mix all sessions. What memory cannot hold is sorted on disk."""

import heapq
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import groupby
from typing import IO

from onceward_contracts.records import pack, unpack
from onceward_contracts.rules.verification import Trail

from ...errors import SetupError

TRAILS_IN_MEMORY = 20_000
FILES_PER_MERGE = 32
_LENGTH = struct.Struct("<I")


class Trails:
    """Each file holds trails in order. A level that is full is merged into one file of the next. Files block."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, int], Trail] = {}
        self._levels: list[list[IO[bytes]]] = []

    def of(self, session_id: str, partition: int) -> Trail:
        """The trail to add to, until the next call."""
        trail = self._latest.get((session_id, partition))
        if trail is None:
            if len(self._latest) >= TRAILS_IN_MEMORY:
                self._write(sorted(self._latest.values(), key=_order), 0)
                self._latest.clear()
            trail = self._latest[session_id, partition] = Trail(session_id, partition)
        return trail

    def in_order(self) -> Iterator[Trail]:
        """Each one whole, by session and partition."""
        files = [file for level in self._levels for file in level]
        return _merged([sorted(self._latest.values(), key=_order), *map(_read, files)])

    def close(self) -> None:
        for level in self._levels:
            _close(level)

    def _write(self, trails: Iterable[Trail], depth: int) -> None:
        if depth == len(self._levels):
            self._levels.append([])
        level = self._levels[depth]
        try:
            level.append(file := tempfile.TemporaryFile())  # noqa: SIM115
            file.writelines(_LENGTH.pack(len(body)) + body for body in map(pack, trails))
            file.flush()
        except OSError as error:
            raise SetupError(
                f"Verifying this many sessions needs temporary files: {error}. Set TMPDIR to a folder with room."
            ) from error
        if len(level) == FILES_PER_MERGE:
            self._write(_merged(map(_read, level)), depth + 1)
            _close(level)


def _order(trail: Trail) -> tuple[str, int]:
    return trail.session_id, trail.partition


def _merged(sources: Iterable[Iterable[Trail]]) -> Iterator[Trail]:
    return (reduce(Trail.join, parts) for _, parts in groupby(heapq.merge(*sources, key=_order), _order))


def _read(file: IO[bytes]) -> Iterator[Trail]:
    file.seek(0)
    while head := file.read(_LENGTH.size):
        yield unpack(file.read(*_LENGTH.unpack(head)), Trail)


def _close(files: list[IO[bytes]]) -> None:
    while files:
        # One that could not be written fails again as it closes.
        with suppress(OSError):
            files.pop().close()
