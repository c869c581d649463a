"""Checks a value against an annotation, and says how to mend what does not fit."""

from functools import cached_property
from typing import Any

import orjson
import pydantic
from pydantic_core import ErrorDetails

from onceward_contracts.errors import InvalidPayloadError, PayloadProblem
from onceward_contracts.problem import clip, quote, suggest

PROBLEMS_MAX = 20
_GIVEN_KEYS_COMPARED = 200


class Shape:
    """A type that JSON from the wire must fit. `name` says whose data it is, and `root` where it stands."""

    def __init__(self, annotation: Any, name: str, root: str = "payload") -> None:
        self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
        self._validate = self._adapter.validator.validate_json
        self._name = name
        self._root = root

    def check(self, value: object) -> Any:
        try:
            # As JSON, so that a strict model still takes a date or a UUID from text.
            return self._validate(orjson.dumps(value))
        except pydantic.ValidationError as error:
            faults = error.errors(include_url=False, include_context=False)
        problems = [self._problem(fault) for fault in faults[:PROBLEMS_MAX]]
        raise InvalidPayloadError(self._name, problems, len(faults) - len(problems))

    def json_schema(self) -> dict[str, Any]:
        return self._adapter.json_schema()

    @cached_property
    def _schema(self) -> dict[str, Any]:
        try:
            return self.json_schema()
        except pydantic.PydanticUserError:
            return {}

    def _problem(self, fault: ErrorDetails) -> PayloadProblem:
        place, given, message = fault["loc"], fault["input"], clip(fault["msg"])
        allowed: list[Any] | None = None
        suggestion = None
        if fault["type"] in ("enum", "literal_error"):
            options = [option for node in self._nodes(place) for option in _options(node)]
            allowed = list(dict.fromkeys(options)) or None
            suggestion = suggest(given, map(str, options)) if isinstance(given, str) else None
        elif place and fault["type"] in ("extra_forbidden", "unexpected_keyword_argument", "missing"):
            name = str(place[-1])
            allowed = sorted({key for node in self._nodes(place[:-1]) for key in node.get("properties", ())})
            if fault["type"] != "missing":
                suggestion = suggest(name, allowed)
            elif stray := _misspelling(name, given, allowed):
                suggestion, message = name, f"{message}, and {quote(stray)} is no field"
            else:
                allowed = None
        path = clip(".".join(map(str, (self._root, *place))))
        return {
            "path": path,
            "type": fault["type"],
            "message": message,
            "allowed": allowed,
            "suggestion": suggestion,
        }

    def _nodes(self, place: tuple[int | str, ...]) -> list[dict[str, Any]]:
        """The parts of the JSON Schema that govern a place in the value."""
        nodes = self._alternatives(self._schema)
        for step in place:
            inner = [part for node in nodes if isinstance(part := _inside(node, step), dict)]
            # A step that leads nowhere is pydantic's label for a member of a union.
            labelled = [node for node in nodes if _has_label(node, step)]
            nodes = [node for part in inner for node in self._alternatives(part)] or labelled or nodes
        return nodes

    def _alternatives(self, node: dict[str, Any]) -> list[dict[str, Any]]:
        if "$ref" in node:
            return self._alternatives(self._schema["$defs"][node["$ref"].rpartition("/")[2]])
        members = node.get("anyOf") or node.get("oneOf")
        return [found for member in members for found in self._alternatives(member)] if members else [node]


def _inside(node: dict[str, Any], step: int | str) -> Any:
    if isinstance(step, int):
        return node.get("items")
    return node.get("properties", {}).get(step) or node.get("additionalProperties")


def _has_label(node: dict[str, Any], label: int | str) -> bool:
    return node.get("title") == label or any(label in _options(part) for part in node.get("properties", {}).values())


def _options(node: dict[str, Any]) -> list[Any]:
    return list(node.get("enum") or ([node["const"]] if "const" in node else []))


def _misspelling(missing: str, given: object, allowed: list[str]) -> str | None:
    if not isinstance(given, dict):
        return None
    return suggest(missing, [key[:64] for key in given if key not in allowed][:_GIVEN_KEYS_COMPARED])
