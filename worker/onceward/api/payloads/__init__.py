"""Checks a value against an annotation, and says how to mend what does not fit."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import orjson
import pydantic

from onceward_contracts.digits import load_digits, may_have_fractions, may_pass_a_double, text_of
from onceward_contracts.errors import InvalidPayloadError
from onceward_contracts.limits import ERROR_BYTES_MAX

from . import decimals, drawn, unions
from .faults import Fault, explain
from .layout import Layouts
from .slips import find_slips

PROBLEMS_MAX = 20
_FAULTS_READ = 5_000


class Shape:
    """A type that JSON from the wire must fit. `name` says whose data it is, and `root` where it stands."""

    def __init__(self, annotation: Any, name: str, root: str = "payload") -> None:
        self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
        self._validate = self._adapter.validator.validate_json
        self._layout = Layouts().of(self._adapter.core_schema)
        self._watched = self._layout.is_watched
        self._backwards = unions.reading_backwards(self._adapter.core_schema)
        self._name = name
        self._root = root
        nodes = list(_nodes(self._adapter.core_schema))
        # If so, `check` wants a value that was read with its numbers' digits.
        self.has_decimals = any(node.get("type") == "decimal" for node in nodes)
        # If so, two checks of one value may give different results.
        self.draws_defaults = any(factory for node in nodes for factory in drawn.factories_in(node))

    def check(self, value: object) -> Any:
        # As JSON, so that a strict model still takes a date or a UUID from text.
        text = orjson.dumps(value, float)
        try:
            checked = self._validate(text)
        except pydantic.ValidationError as error:
            reported = error.errors(include_url=False, include_context=False, include_input=False)
        else:
            if self._watched and (slips := find_slips(self._layout, value)):
                raise self._rejection(slips, 0)
            if self._backwards and (ties := unions.find_ties(checked, self._backwards, text)):
                raise self._rejection(ties, 0)
            return self._with_digits(checked, value) if self.has_decimals and may_have_fractions(text) else checked
        faults = explain(self._layout, value, reported[:_FAULTS_READ])
        places = {fault.place for fault in faults}
        faults += [slip for slip in find_slips(self._layout, value) if slip.place not in places]
        raise self._rejection(faults, len(reported[_FAULTS_READ:]))

    def _with_digits(self, checked: Any, value: object) -> Any:
        text = text_of(value)
        # Some types are read from JSON alone. It is loaded anew, since a validator may change what it is given.
        with suppress(pydantic.ValidationError):
            checked = decimals.with_digits(checked, self._adapter.validate_python(load_digits(text), strict=False))
        if may_pass_a_double(text) and (faults := decimals.find_rounded(checked, value)):
            raise self._rejection(faults, 0)
        return checked

    def json_schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    def _rejection(self, faults: list[Fault], unread: int) -> InvalidPayloadError:
        problems = [fault.problem(self._root) for fault in faults[:PROBLEMS_MAX]]
        while True:
            error = InvalidPayloadError(self._name, problems, len(faults) - len(problems) + unread)
            # A larger error would be published without any of its details.
            if len(problems) == 1 or len(orjson.dumps(error.to_wire())) <= ERROR_BYTES_MAX:
                return error
            problems = problems[: len(problems) // 2]


def _nodes(schema: object) -> Iterator[Mapping[str, Any]]:
    """Every mapping in a core schema."""
    if isinstance(schema, dict):
        yield schema
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list | tuple) else ():
        yield from _nodes(part)
