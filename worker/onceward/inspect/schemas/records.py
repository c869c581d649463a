"""The parts of the wire format that are the same for every app."""

from typing import get_args

from onceward_contracts import limits, members, wire
from onceward_contracts.members import Kind

from .keywords import NULL, TEXT, JsonSchema, about, closed, one_of_texts, or_null, record, ref

ID = ref("Id")
_UUID = ref("Uuid")
_EPOCH = ref("Epoch")
_COUNT: JsonSchema = {"type": "integer", "minimum": 0}
_FLAG: JsonSchema = {"type": "boolean"}
_TIME = r"^\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$"
_SOURCE = ref("Source")
_ERROR = ref("Error")

_DISPATCHED = {
    "session_id": ID,
    "command_id": ID,
    "runtime_command_id": _UUID,
    "command_kind": TEXT,
    "attempt_id": ID,
    "attempt_journal_epoch": _EPOCH,
    "duplicate": _FLAG,
    "prefix_sequence": or_null(_COUNT),
    "error": or_null(_ERROR),
    "source": _SOURCE,
}
_SETTLED = {
    "lease_epoch": _EPOCH,
    "disposition_kind": one_of_texts(get_args(wire.DispositionName)),
    "outcome": about(one_of_texts(get_args(wire.Outcome)), "Any but not_executed leaves room for an effect."),
    "result": {},
}
_REJECTED = {"session_id": or_null(ID), "command_id": or_null(ID), "error": _ERROR, "source": _SOURCE}

ANSWERS = {
    "Settled": about(
        record({"type": one_of_texts(["settled"]), **_DISPATCHED, **_SETTLED}),
        "The command's one disposition. A redelivery repeats it, with duplicate true.",
    ),
    "InDoubt": about(
        record({"type": one_of_texts(["in_doubt"]), **_DISPATCHED}),
        "The handler may have called out, with a result still unknown. A settled answer follows.",
    ),
    "Rejected": about(
        record({"type": one_of_texts(["rejected"]), **_REJECTED}),
        "This delivery was not dispatched. Mend the command and send it again under the same id.",
    ),
}

_TRACE = {name: about(TEXT, "W3C trace context.") for name in wire.TRACE_HEADERS}
_JSON_TEXT = TEXT | {"contentMediaType": "application/json"}

COMMON: dict[str, JsonSchema] = {
    "Id": about(
        TEXT | {"minLength": 1, "maxLength": limits.ID_BYTES_MAX}, f"Opaque, 1 to {limits.ID_BYTES_MAX} bytes of UTF-8."
    ),
    "Uuid": TEXT | {"format": "uuid", "pattern": f"^{members.UUID_PATTERN.pattern}$", "not": {"pattern": "^[0-]*$"}},
    "Epoch": {"type": "integer", "minimum": 1, "maximum": limits.EPOCH_MAX},
    "Principal": about(
        closed({"tenant": ID, "subject": ID, "kind": one_of_texts(members.PRINCIPAL_KINDS)}),
        "Who the producer says the sender is.",
    ),
    "Metadata": {
        "description": f"At most {limits.METADATA_BYTES_MAX} bytes as compact JSON.",
        "type": "object",
        "maxProperties": limits.METADATA_ENTRIES_MAX,
        "propertyNames": {"pattern": f"^{members.METADATA_KEY_PATTERN.pattern}$"},
        "additionalProperties": TEXT
        | {"maxLength": limits.METADATA_VALUE_BYTES_MAX, "pattern": r"^[^\x00-\x08\x0b-\x1f]*$"},
    },
    "Source": about(record({"partition": _COUNT, "offset": _COUNT}, {"topic": TEXT}), "The delivery that is answered."),
    "Error": record({"code": TEXT, "message": TEXT, "details": {"type": "object"}}),
    **ANSWERS,
    "Answer": about({"oneOf": list(map(ref, ANSWERS))}, "Any answer may be published twice."),
    "Event": about(
        record({"session_id": ID, "sequence": _COUNT, "name": ID, "data": {}, "runtime_command_id": _UUID}),
        "Readers drop repeats by session_id and sequence.",
    ),
    "Announcement": about(
        record({"journal_id": TEXT, "partition": _COUNT, "epoch": _EPOCH, "holder": TEXT, "commits": _COUNT}),
        "A partition's epoch, and how many commits it has made.",
    ),
    "TraceHeaders": record({}, _TRACE),
    "DeadLetterHeaders": record(
        {
            wire.TYPE_HEADER: one_of_texts(["rejected", "refused"]),
            wire.CODE_HEADER: TEXT,
            wire.ERROR_HEADER: about(_JSON_TEXT, "The answer's error."),
            wire.SOURCE_HEADER: about(_JSON_TEXT, "The answer's source."),
        },
        {
            wire.OUTCOME_HEADER: about(one_of_texts(get_args(wire.Outcome)), "Only a refused command has one."),
            wire.OMITTED_HEADER: about(TEXT, "The size of an original that was too large to copy."),
            **_TRACE,
        },
    ),
}

_ON_ANY_COMMAND = {
    "runtime_command_id": _UUID,
    "lease_epoch": about(_EPOCH, "Pins the command: it starts under this epoch only."),
    "attempt_id": ID,
    "principal": ref("Principal"),
    "start_by": TEXT | {"format": "date-time", "pattern": _TIME},
}
# The members that a kind does not carry may still be written out as absent.
_ABSENT: dict[str, JsonSchema] = {
    "payload": NULL,
    "blocks": {"type": "array", "maxItems": 0},
    "gate_response": NULL,
    "metadata": {"type": "object", "maxProperties": 0},
}
_BLOCKS: JsonSchema = {"type": "array", "maxItems": limits.BLOCKS_MAX, "items": record({"type": TEXT})}
_GATE_SOURCE = closed({}, {"kind": one_of_texts(members.SOURCE_KINDS), "reason": TEXT})
_GATE_RESPONSE = closed({"gate_id": _UUID}, {"action": TEXT, "values": {}, "source": _GATE_SOURCE})

# Each built-in kind's purpose, and its required and optional members.
BUILT_IN: dict[str, tuple[str, dict[str, JsonSchema], dict[str, JsonSchema]]] = {
    Kind.CREATE: ("Begin a session, with a first input or none.", {}, {"blocks": _BLOCKS, "metadata": ref("Metadata")}),
    Kind.INPUT: ("Owe the session a turn.", {"blocks": _BLOCKS | {"minItems": 1}}, {"metadata": ref("Metadata")}),
    Kind.INTERRUPT: ("Stop the current turn, or the one named.", {}, {"payload": closed({}, {"turn_id": TEXT})}),
    Kind.GATE_RESPONSE: ("Answer an open gate.", {"gate_response": _GATE_RESPONSE}, {}),
    Kind.RESTORE: ("Make a stored session live again.", {}, {}),
}


def command(
    kind: str, description: str, required: dict[str, JsonSchema], optional: dict[str, JsonSchema]
) -> JsonSchema:
    identity = {"session_id": ID, "command_id": ID, "command_kind": one_of_texts([kind])}
    absent = {name: each for name, each in _ABSENT.items() if name not in required | optional}
    return about(closed(identity | required, optional | _ON_ANY_COMMAND | absent), description)
