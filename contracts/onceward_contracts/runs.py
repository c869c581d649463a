"""Reads the records of the commands topic: their values, a run at a time, and their headers."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from . import digits, jsontext
from .limits import HEADER_BYTES_MAX, ID_BYTES_MAX, RECORD_BYTES_MAX
from .members import BUILT_IN_KINDS
from .problem import OncewardError
from .records import Envelope, Origin
from .wire import SOURCE_HEADER, TRACE_HEADERS, Command, decode_command

# In characters, which take up to four bytes each. A longer id is measured singly.
_ShortId = Annotated[str, Meta(min_length=1, max_length=ID_BYTES_MAX // 4)]


class _Plain(Command, forbid_unknown_fields=True, rename={"kind": "command_kind", "runtime_id": "runtime_command_id"}):
    """A command with nothing in it to judge but its types and lengths."""

    session_id: _ShortId
    command_id: _ShortId
    kind: _ShortId
    runtime_id: None = None
    lease_epoch: None = None
    attempt_id: None = None
    blocks: None = None
    gate_response: None = None
    principal: None = None
    metadata: None = None
    start_by: None = None


_decode_plain = msgspec.json.Decoder(_Plain, float_hook=digits.exact_float).decode
_read_source = msgspec.json.Decoder(Origin).decode
_kind_of, _payload_of = attrgetter("kind"), attrgetter("payload")
_NOT_PLAIN = (msgspec.MsgspecError, OncewardError, ValueError, TypeError, RecursionError)


def decode_run(raws: Sequence[Any]) -> list[Command | OncewardError]:
    """What `decode_command` makes of each. A run that is not all plain commands is done singly, to word its faults."""
    try:
        if raws and max(map(len, raws)) <= RECORD_BYTES_MAX:
            plain: list[Any] = list(map(_decode_plain, raws))
            # The list stands where each record's own object does, so the depth is the same.
            jsontext.check_limits(list(map(_payload_of, plain)))
            if BUILT_IN_KINDS.isdisjoint(map(_kind_of, plain)):
                return plain
    except _NOT_PLAIN:
        pass
    return list(map(_decode_singly, raws))


def _decode_singly(raw: bytes | None) -> Command | OncewardError:
    try:
        return decode_command(raw)
    except OncewardError as error:
        return error.with_traceback(None)


def read_headers(headers: Iterable[tuple[str, bytes | None]], envelope: Envelope) -> None:
    """Take the trace context, and the first delivery's place if this one was forwarded."""
    trace: dict[str, bytes] = {}
    for name, value in headers:
        if not value or len(value) > HEADER_BYTES_MAX:
            continue
        if name in TRACE_HEADERS:
            trace[name] = value
        elif name == SOURCE_HEADER:
            try:
                source = _read_source(value)
            except (ValueError, RecursionError):
                continue
            if 0 <= source.partition < 2**31 and 0 <= source.offset < 2**63:
                envelope.source = source
    envelope.trace = tuple(trace.items())
