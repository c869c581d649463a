"""pydantic's errors, restated for a sender who has only the JSON and has never seen the Python types."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from pydantic_core import ErrorDetails

from onceward_contracts.errors import PayloadProblem
from onceward_contracts.problem import clip, path_of, quote, suggest

from .layout import Layout

Place = tuple[int | str, ...]

ALLOWED_MAX = 300
UNKNOWN_FIELD = "unknown_field"
NO_SUCH_FIELD = "There is no such field"
_NOT_ALLOWED = "Input should be one of the allowed values"
_SHOULD_BE = "Input should be "
_KEYS_COMPARED = 50
_MISSPELLINGS_SOUGHT = 100


@dataclass(frozen=True, slots=True)
class Fault:
    place: Place
    type: str
    message: str
    allowed: Sequence[Any] | None = None
    # What was sent in place of an allowed name or value. It finds the suggestion, and is never published.
    given: object = None
    suggestion: str | None = None

    def problem(self, root: str) -> PayloadProblem:
        message, allowed, suggestion = clip(self.message).rstrip("."), self.allowed, self.suggestion
        if allowed and suggestion is None and isinstance(self.given, str):
            suggestion = suggest(self.given, (option for option in allowed if isinstance(option, str)))
        if allowed and len(allowed) > ALLOWED_MAX:
            message += f" (the first {ALLOWED_MAX} of {len(allowed):,} are listed)"
        return {
            "path": path_of(root, self.place),
            "type": self.type,
            "message": message,
            "allowed": None if allowed is None else list(allowed[:ALLOWED_MAX]),
            "suggestion": suggestion,
        }


def explain(layout: Layout, value: object, errors: list[ErrorDetails]) -> list[Fault]:
    return list(_Explainer().inside(layout, value, (), errors, 0))


class _Explainer:
    """Follows the errors' locations through the type and the value together. `depth` steps are behind it."""

    def __init__(self) -> None:
        self._searches_left = _MISSPELLINGS_SOUGHT

    def inside(
        self, layout: Layout, value: Any, place: Place, errors: list[ErrorDetails], depth: int
    ) -> Iterator[Fault]:
        deeper: dict[int | str, list[ErrorDetails]] = {}
        for error in errors:
            if len(error["loc"]) == depth:
                yield _restated(layout, value, place, error)
            else:
                deeper.setdefault(error["loc"][depth], []).append(error)
        if not layout.is_union:
            yield from self._in_parts(layout, value, place, deeper, depth + 1)
        elif layout.kind == "tagged-union":
            # Here and below, the step is pydantic's label for a member, and no place in the value.
            for tag, group in deeper.items():
                member = layout.members[layout.options.index(tag)] if tag in layout.options else layout.at(tag)
                yield from self.inside(member, value, place, group, depth + 1)
        elif deeper:
            yield from self._in_union(layout, value, place, list(deeper.values()), depth + 1)

    def _in_parts(
        self, layout: Layout, value: Any, place: Place, parts: dict[int | str, list[ErrorDetails]], depth: int
    ) -> Iterator[Fault]:
        faults: dict[Place, list[Fault]] = {}
        for step, errors in parts.items():
            here, first = (*place, step), errors[0]
            ends_here = len(first["loc"]) == depth
            if ends_here and first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                faults.setdefault(here, [Fault(here, UNKNOWN_FIELD, NO_SUCH_FIELD, layout.names, step)])
            elif ends_here and first["type"] == "missing":
                fault = self._missing(layout, value, place, step)
                faults[here if fault.place in faults and faults[fault.place][0].suggestion else fault.place] = [fault]
            else:
                of_key = [error for error in errors if error["loc"][depth : depth + 1] == ("[key]",)]
                of_value = [error for error in errors if error["loc"][depth : depth + 1] != ("[key]",)]
                faults[here] = [
                    replace(fault, type="invalid_key", message=fault.message.replace("Input", "The key", 1))
                    for fault in (self.inside(layout.key_layout, step, here, of_key, depth + 1) if of_key else ())
                ]
                faults[here] += self.inside(layout.at(step), _part(value, step), here, of_value, depth)
        return (fault for found in faults.values() for fault in found)

    def _missing(self, layout: Layout, value: Any, place: Place, step: int | str) -> Fault:
        self._searches_left -= 1
        field = layout.by_key.get(str(step))
        if field and isinstance(value, dict) and self._searches_left > 0:
            strays = list(islice((key for key in value if key not in layout.by_key and len(key) < 100), _KEYS_COMPARED))
            stray = field.python_name if field.python_name in strays else suggest(str(step), strays)
            if stray is not None:
                message = f"{NO_SUCH_FIELD}, and {quote(str(step))} is required"
                return Fault((*place, stray), UNKNOWN_FIELD, message, layout.names, suggestion=str(step))
        inner = layout.at(step)
        return Fault((*place, step), "missing", "Field required", None if inner.is_union else inner.options or None)

    def _in_union(
        self, layout: Layout, value: Any, place: Place, groups: list[list[ErrorDetails]], depth: int
    ) -> Iterator[Fault]:
        """Every member refused the value, in order. Listing all their faults would ask for opposite things."""
        tried = [
            (member, list(self.inside(member, value, place, errors, depth)))
            for member, errors in zip(layout.members, groups, strict=False)
        ]
        entered = [(member, faults) for member, faults in tried if any(fault.place != place for fault in faults)]
        if entered:
            yield from min(entered, key=lambda pair: _distance(pair[0], value, pair[1]))[1]
            return
        faults = [fault for _, found in tried for fault in found]
        first, *others = dict.fromkeys(fault.message for fault in faults)
        message = ", or ".join([first, *(other.removeprefix(_SHOULD_BE) for other in others)])
        allowed = [option for fault in faults for option in fault.allowed or ()]
        yield Fault(place, "union" if others else faults[0].type, message, allowed or None, value)


def _distance(member: Layout, value: object, faults: list[Fault]) -> tuple[bool, int, int]:
    """Least for the member that the sender most likely meant."""
    if not isinstance(value, dict):
        return False, 0, len(faults)
    near_misses = sum(fault.suggestion is not None for fault in faults)
    return member.contradicts(value), -len(value.keys() & member.by_key) - near_misses, len(faults)


def _part(value: Any, step: int | str) -> Any:
    try:
        return value[step]
    except (LookupError, TypeError):
        return None


def _restated(layout: Layout, value: object, place: Place, error: ErrorDetails) -> Fault:
    kind = error["type"]
    if kind in ("enum", "literal_error") and layout.options:
        return Fault(place, "enum", _NOT_ALLOWED, layout.options, value)
    if kind in ("union_tag_invalid", "union_tag_not_found"):
        # pydantic's own words repeat the tag, which a function may have taken from anywhere in the value.
        key = layout.tag_key
        if key is None:
            return Fault(place, "union", "Input should have one of the forms that the schema gives")
        if kind == "union_tag_not_found":
            return Fault((*place, key), "missing", "Field required", layout.options)
        return Fault((*place, key), "enum", _NOT_ALLOWED, layout.options, _part(value, key))
    return Fault(place, kind, error["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, "))
