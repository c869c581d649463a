"""Reads a JSON Lines file of commands, and checks every line before any is sent."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from onceward_contracts import jsontext, wire
from onceward_contracts.errors import MalformedRecordError
from onceward_contracts.limits import RECORD_BYTES_MAX
from onceward_contracts.problem import OncewardError

FAULTS_NAMED = 20


@dataclass
class Checked:
    commands: int = 0
    bad_lines: int = 0
    faults: list[tuple[int, OncewardError]] = field(default_factory=list)


def check(source: IO[bytes], spool: IO[bytes]) -> Checked:
    """Copy the valid commands to `spool`, one a line, so that what is sent is what was checked."""
    checked = Checked()
    for number, line in enumerate(_lines(source), 1):
        if line is not None and not line.strip():
            continue
        try:
            spool.write(_encoded(line) + b"\n")
            checked.commands += 1
        except OncewardError as error:
            checked.bad_lines += 1
            if len(checked.faults) < FAULTS_NAMED:
                checked.faults.append((number, error))
    return checked


def _lines(source: IO[bytes]) -> Iterator[str | None]:
    """`None` stands for a line too long to hold."""
    buffered = io.BufferedReader(source)  # type: ignore[type-var]
    text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)[:4]), errors="surrogateescape")
    while line := text.readline(RECORD_BYTES_MAX + 1):
        if len(line.removesuffix("\n")) <= RECORD_BYTES_MAX:
            # Files that were joined keep the mark that each began with.
            yield line.removeprefix("\ufeff").strip()
            continue
        while line and not line.endswith("\n"):
            line = text.readline(RECORD_BYTES_MAX)
        yield None


def _encoded(line: str | None) -> bytes:
    if line is None:
        raise MalformedRecordError(f"it is longer than the limit of {RECORD_BYTES_MAX:,} bytes")
    if line.startswith("[") or line == "{":
        raise MalformedRecordError("each line must be one whole object, as `jq -c` writes them, with no list around")
    try:
        raw = line.encode()
    except UnicodeEncodeError as error:
        raise MalformedRecordError(f"character {error.start + 1} is not UTF-8") from None
    record = jsontext.parse_digits(raw)
    wire.read_command(record)
    return wire.encode_command(record)[0]
