"""The rule for each member of a command. Each check returns the member's value or names its fault."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any
from uuid import UUID

import orjson

from . import limits
from .errors import UnknownKindError, UnknownMemberError, ValidationError
from .problem import clip, quote, suggest


class Kind(StrEnum):
    """The five built-in kinds. An app's own kinds are plain text."""

    CREATE = "create"
    INPUT = "input"
    INTERRUPT = "interrupt"
    GATE_RESPONSE = "gate_response"
    RESTORE = "restore"

    @classmethod
    def valid(cls, kind: object) -> bool:
        return isinstance(kind, str) and kind in BUILT_IN_KINDS


BUILT_IN_KINDS = frozenset(kind.value for kind in Kind)
KINDS_WITHOUT_METADATA = (Kind.INTERRUPT, Kind.GATE_RESPONSE, Kind.RESTORE)
KIND_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:/-]{0,127}")
PRINCIPAL_KINDS = ("actor", "service")
SOURCE_KINDS = ("user", "policy", "model", "classifier")
UUID_PATTERN = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
METADATA_KEY_PATTERN = re.compile(r"(?!onceward)[a-z][a-z0-9_]{0,63}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f]")
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_JSON_TYPES = {dict: "an object", list: "a list", str: "text", bool: "a boolean", type(None): "null"}


@dataclass(frozen=True, slots=True)
class Principal:
    """Who the producer says the sender is. Onceward carries it, and cannot verify it."""

    tenant: str
    subject: str
    kind: str


@dataclass(frozen=True, slots=True)
class ResponseSource:
    kind: str = "user"
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class GateResponse:
    """An answer to a gate. Its action, values and source are judged against that gate."""

    gate_id: UUID
    action: str = ""
    values: Any = None
    source: ResponseSource = field(default_factory=ResponseSource)


def json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "a number" if isinstance(value, int | float) else "not JSON")


def _mistyped(name: str, wanted: str, value: object, part: str = "") -> ValidationError:
    where = f"at {quote(part)} " if part else ""
    found = "but is missing" if value is None else f"not {json_type(value)}"
    return ValidationError(name, f"{where}must be {wanted}, {found}")


def known_members(value: Mapping[str, Any], allowed: Collection[str], parent: str = "") -> None:
    for name in value:
        if name not in allowed:
            reason = f"has no member {quote(str(name))}" if parent else "is not part of a command"
            raise UnknownMemberError(parent or clip(str(name)), reason, sorted(allowed), suggest(str(name), allowed))


def unknown_kind(kind: str, allowed: Collection[str]) -> UnknownKindError:
    reason = f"is {quote(kind)}, which has no handler here"
    if kind in BUILT_IN_KINDS:
        reason = f"is {quote(kind)}, a built-in kind that needs a turn function, and this app has no @app.turn"
    return UnknownKindError("command_kind", reason, sorted(allowed), suggest(kind, allowed))


def identity(name: str, value: object, part: str = "") -> str:
    if type(value) is str and value.isascii() and 0 < len(value) <= limits.ID_BYTES_MAX:
        return value
    if not isinstance(value, str):
        raise _mistyped(name, "text", value, part)
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise ValidationError(name, "holds a lone surrogate, which UTF-8 cannot carry") from None
    if not 0 < size <= limits.ID_BYTES_MAX:
        where = f"at {quote(part)} " if part else ""
        raise ValidationError(name, f"{where}must have 1 to {limits.ID_BYTES_MAX} bytes of UTF-8, not {size}")
    return value


def text_id(name: str, value: object) -> str:
    """An id that an app's code gives, as it stands on the wire."""
    return identity(name, str(value) if isinstance(value, UUID) else value)


def uuid(name: str, value: object, part: str = "") -> UUID:
    if isinstance(value, str) and UUID_PATTERN.fullmatch(value):
        value = UUID(value)
    if not isinstance(value, UUID) or not value.int:
        where = f"at {quote(part)} " if part else ""
        raise ValidationError(name, f"{where}must be a UUID of 36 characters that is not all zeros")
    return value


def epoch(name: str, value: object) -> int:
    if type(value) is not int or not 1 <= value <= limits.EPOCH_MAX:
        raise ValidationError(name, f"must be a whole number from 1 to {limits.EPOCH_MAX}")
    return value


def _forbidden(name: str, kind: str, carriers: str) -> ValidationError:
    return ValidationError(name, f"is not allowed on {quote(kind)}: it belongs to {carriers}")


def blocks(kind: str, value: object) -> list[dict[str, Any]] | None:
    if value is None or value == []:
        if kind == Kind.INPUT:
            raise ValidationError("blocks", 'is required on an input, as in [{"type": "text", "text": "Hi"}]')
        return None
    if kind not in (Kind.INPUT, Kind.CREATE):
        raise _forbidden("blocks", kind, "'create' and 'input'")
    if not isinstance(value, list):
        raise _mistyped("blocks", "a list", value)
    if len(value) > limits.BLOCKS_MAX:
        raise ValidationError("blocks", f"may hold {limits.BLOCKS_MAX:,} blocks, not {len(value):,}")
    for index, block in enumerate(value):
        if not isinstance(block, dict) or not isinstance(block.get("type"), str):
            raise ValidationError("blocks", f"at index {index} must be an object whose 'type' is a string")
    return value


def _object(name: str, value: object, allowed: Collection[str], part: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _mistyped(name, "an object", value, part)
    known_members(value, allowed, name)
    return value


def _optional_text(name: str, value: object, part: str) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise _mistyped(name, "text", value, part)


def gate_response(kind: str, value: object) -> GateResponse | None:
    name = "gate_response"
    if kind != Kind.GATE_RESPONSE:
        if value is not None:
            raise _forbidden(name, kind, "'gate_response'")
        return None
    answer = _object(name, value, ("gate_id", "action", "values", "source"))
    given = answer.get("source")
    source = {} if given is None else _object(name, given, ("kind", "reason"), "source")
    return GateResponse(
        uuid(name, answer.get("gate_id"), "gate_id"),
        _optional_text(name, answer.get("action"), "action") or "",
        answer.get("values"),
        ResponseSource(
            _optional_text(name, source.get("kind"), "source.kind") or "user",
            _optional_text(name, source.get("reason"), "source.reason"),
        ),
    )


def principal(value: object) -> Principal | None:
    if value is None:
        return None
    parts = ("tenant", "subject", "kind")
    given = _object("principal", value, parts)
    tenant, subject, kind = (identity("principal", given.get(part), part) for part in parts)
    if kind not in PRINCIPAL_KINDS:
        reason = f"has the unknown kind {quote(kind)}"
        raise ValidationError("principal", reason, list(PRINCIPAL_KINDS), suggest(kind, PRINCIPAL_KINDS))
    return Principal(tenant, subject, kind)


def metadata(kind: str, value: object) -> dict[str, str] | None:
    name = "metadata"
    if value is None or value == {}:
        return None
    if kind in KINDS_WITHOUT_METADATA:
        raise _forbidden(name, kind, "'create', 'input' and an app's own kinds")
    if not isinstance(value, dict):
        raise _mistyped(name, "an object", value)
    if len(value) > limits.METADATA_ENTRIES_MAX:
        raise ValidationError(name, f"may hold {limits.METADATA_ENTRIES_MAX} entries, not {len(value)}")
    for key, text in value.items():
        if not METADATA_KEY_PATTERN.fullmatch(key):
            raise ValidationError(
                name,
                f"has the key {quote(key)}; keys match [a-z][a-z0-9_]{{0,63}} and never start 'onceward'",
            )
        if not isinstance(text, str):
            raise _mistyped(name, "text", text, key)
        if len(text.encode()) > limits.METADATA_VALUE_BYTES_MAX:
            raise ValidationError(name, f"at {quote(key)} is over {limits.METADATA_VALUE_BYTES_MAX:,} bytes")
        if _CONTROL_CHARACTER.search(text):
            raise ValidationError(name, f"at {quote(key)} has a control character other than tab or line feed")
    if len(orjson.dumps(value)) > limits.METADATA_BYTES_MAX:
        raise ValidationError(name, f"is over {limits.METADATA_BYTES_MAX:,} bytes as compact JSON")
    return value


def payload(kind: str, value: object) -> None:
    if value is None or kind not in BUILT_IN_KINDS:
        return
    if kind != Kind.INTERRUPT:
        raise _forbidden("payload", kind, "'interrupt' and an app's own kinds")
    _optional_text("payload", _object("payload", value, ("turn_id",)).get("turn_id"), "turn_id")


def start_by(value: object) -> datetime | None:
    if value is None:
        return None
    try:
        if isinstance(value, str) and _RFC_3339.fullmatch(value.upper()):
            return datetime.fromisoformat(value.upper())
    except ValueError:
        pass
    raise ValidationError("start_by", "must be an RFC 3339 time with its zone, such as 2031-03-09T07:05:00Z")
