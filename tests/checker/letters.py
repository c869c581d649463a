"""Each rejection and each failure has a dead letter with the original's bytes, and each letter has such an answer.

A turn's `UNMATCHED_SEND` has no delivery, so it counts as unfounded: a workload's reruns must send the same again.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from .evidence import Letter, Sent, code_of, digest_of, parsed, place_of, spelt
from .report import Breach, Report

# The codes of a refusal that neither the handler nor the sender asked for.
FAILURES = {
    "ATTEMPT_ABANDONED",
    "HANDLER_FAILED",
    "HANDLER_TIMED_OUT",
    "KILLED_ITS_WORKER",
    "TRANSACTION_BROKEN",
    "TRANSACTION_CONFLICT",
    "UNENCODABLE",
}
# Only a record larger than this may lose its value, and all but the start of its key.
KEPT_BYTES = 60_000_000
KEY_START_BYTES = 256


class _Cause(NamedTuple):
    """What a letter and its answer must agree on."""

    place: int
    type: str
    code: str | None
    outcome: str | None
    error: int


@dataclass(slots=True)
class _Held:
    key: int
    value: int
    omitted: int | None
    has_key: bool = False
    has_value: bool = False


def _digest(raw: object) -> int:
    # `hash` alone would not tell empty from null.
    return hash((raw is None, orjson.dumps(raw) if isinstance(raw, dict) else raw))


class Letters:
    """The letters are read first. They are few, so nothing need be kept of the other deliveries."""

    def __init__(self, report: Report, letters: Iterable[Letter]) -> None:
        self._report = report
        self._held: dict[int, list[_Held]] = defaultdict(list)
        self._lettered: set[_Cause] = set()
        self._owed: set[_Cause] = set()
        self._allowed: set[_Cause] = set()
        for letter in letters:
            try:
                self._read(letter)
            except (KeyError, TypeError, ValueError):
                report.add(Breach.WRONG_LETTER, letter.headers, "names no delivery, or no cause")
        report.totals["letters"] = len(self._lettered)

    def _read(self, letter: Letter) -> None:
        headers = {name.removeprefix("onceward-"): value.decode() for name, value in letter.headers if value}
        place, error = place_of(orjson.loads(headers["source"])), digest_of(orjson.loads(headers["error"]))
        self._lettered.add(_Cause(place, headers["type"], headers["code"], headers.get("outcome"), error))
        omitted = int(headers["omitted-bytes"]) if "omitted-bytes" in headers else None
        self._held[place].append(_Held(_digest(letter.key), _digest(letter.value), omitted))

    def sent(self, record: Sent) -> None:
        source = record.forwarded_from and parsed(record.forwarded_from)
        for held in self._held.get(place_of(source or record), ()):
            key, value = record.key, record.value
            size = len(value or b"")
            if held.omitted == size and len(key or b"") + size > KEPT_BYTES:
                key, value = (key or b"")[:KEY_START_BYTES], None
            # A worker sees only the forwarded copy. That is keyed by its session, and a relay's is also decoded.
            held.has_key |= held.key == _digest(key)
            if not source or "topic" in source:
                held.has_value |= held.value == _digest(value)

    def answer(self, answer: dict[str, Any]) -> None:
        if answer["type"] == "rejected":
            self._owed.add(self._cause(answer, "rejected", None))
        elif answer["type"] == "settled" and answer["disposition_kind"] == "refused" and not answer["duplicate"]:
            cause = self._cause(answer, "refused", answer["outcome"])
            if cause.code in FAILURES:
                self._owed.add(cause)
            elif cause.outcome == "unknown":
                # It ended in `Refuse`, but an earlier attempt failed.
                self._allowed.add(cause)

    def _cause(self, answer: dict[str, Any], letter_type: str, outcome: str | None) -> _Cause:
        return _Cause(place_of(answer["source"]), letter_type, code_of(answer), outcome, digest_of(answer["error"]))

    def conclude(self) -> None:
        def add(place: int, what: str) -> None:
            self._report.add(Breach.WRONG_LETTER, spelt(place), what)

        for cause in self._owed - self._lettered:
            add(cause.place, f"was {cause.type} with {cause.code}, and has no such letter")
        for cause in self._lettered - self._owed - self._allowed:
            add(cause.place, f"has a letter, {cause.type} with {cause.code}, that no answer calls for")
        for place, letters in self._held.items():
            if not all(held.has_key and held.has_value for held in letters):
                add(place, "has a letter without the original's bytes")
