"""What a type expects at each place in a value, read from pydantic's core schema.

Its JSON Schema would not do: that has one alias of each field, and no sign of a validator that rewrites its input.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import to_jsonable_python

CoreSchema = Mapping[str, Any]

_ANYTHING: CoreSchema = {"type": "any"}
_RECORDS = ("model-fields", "dataclass-args", "typed-dict")
_LISTS = ("list", "set", "frozenset", "deque", "generator", "tuple")
_UNIONS = ("union", "tagged-union")
SCALAR_KINDS = (
    "none",
    "bool",
    "int",
    "float",
    "decimal",
    "str",
    "bytes",
    "literal",
    "enum",
    "uuid",
    "date",
    "datetime",
)
_REWRITERS = ("function-before", "function-wrap")
# The schemas that only wrap another, and where each keeps it.
_WRAPPERS = dict.fromkeys(
    ("definitions", "model", "dataclass", "default", "nullable", "function-after", *_REWRITERS), "schema"
) | {"json-or-python": "json_schema", "lax-or-strict": "lax_schema"}


@dataclass(frozen=True)
class Field:
    # The keys that it is read from, the usual one first.
    keys: tuple[str, ...]
    python_name: str
    required: bool
    layout: "Layout"


class Layouts:
    """Makes each layout once, so that a recursive type has finitely many."""

    def __init__(self) -> None:
        self._definitions: dict[str, CoreSchema] = {}
        self._made: dict[tuple[int, bool], Layout] = {}

    def of(self, schema: CoreSchema | None, config: CoreSchema | None = None, rewritten: bool = False) -> "Layout":
        schema = schema or _ANYTHING
        while True:
            kind = schema["type"]
            self._definitions |= {each["ref"]: each for each in schema.get("definitions", ())}
            config = schema.get("config", config)
            rewritten = rewritten or kind in _REWRITERS or bool(schema.get("custom_init"))
            if kind == "definition-ref":
                schema = self._definitions[schema["schema_ref"]]
            elif kind in _WRAPPERS:
                schema = schema[_WRAPPERS[kind]]
            else:
                return self._made.setdefault((id(schema), rewritten), Layout(self, schema, config or {}, rewritten))


class Layout:
    """One place's type. It is `rewritten` if the app's own code sees the input first, and may read any key."""

    def __init__(self, layouts: Layouts, schema: CoreSchema, config: CoreSchema, rewritten: bool) -> None:
        self._layouts = layouts
        self._schema = schema
        self._config = config
        self.rewritten = rewritten
        self.kind: str = schema["type"]
        self.is_record = self.kind in _RECORDS
        self.is_list = self.kind in _LISTS
        self.is_union = self.kind in _UNIONS

    def _inner(self, schema: CoreSchema | None) -> "Layout":
        return self._layouts.of(schema, self._config, self.rewritten)

    @cached_property
    def fields(self) -> list[Field]:
        declared = self._schema["fields"] if self.is_record else {}
        named = declared.items() if isinstance(declared, dict) else [(each["name"], each) for each in declared]
        return [self._field(name, field) for name, field in named if field.get("init", True)]

    def _field(self, name: str, field: CoreSchema) -> Field:
        paths = _paths(field.get("validation_alias")) if self._config.get("validate_by_alias", True) else []
        if not paths or self._config.get("validate_by_name") or self._config.get("populate_by_name"):
            paths.append([name])
        required = field.get("required", True) and field["schema"]["type"] != "default"
        # Under an AliasPath, the field's type is not that of its key's value.
        layout = self._inner(field["schema"] if all(len(path) == 1 for path in paths) else None)
        return Field(tuple(path[0] for path in paths), name, required, layout)

    @cached_property
    def by_key(self) -> dict[str, Field]:
        return {key: field for field in self.fields for key in field.keys}

    @cached_property
    def names(self) -> list[str]:
        return sorted({field.keys[0] for field in self.fields})

    @cached_property
    def options(self) -> list[Any]:
        """The values of an enum or a literal, or the tags of a tagged union, as JSON."""
        schema = self._schema
        given = schema["choices"] if self.kind == "tagged-union" else schema.get("expected", schema.get("members", ()))
        return list(to_jsonable_python(list(given), fallback=str))

    @cached_property
    def members(self) -> list["Layout"]:
        choices = self._schema["choices"] if self.is_union else ()
        schemas = choices.values() if isinstance(choices, dict) else choices
        return [self._inner(each[0] if isinstance(each, tuple) else each) for each in schemas]

    @property
    def tag_key(self) -> str | None:
        """The key that tells a tagged union's members apart, unless a function does."""
        discriminator = self._schema.get("discriminator")
        paths = [] if callable(discriminator) else _paths(discriminator)
        return paths[-1][0] if paths else None

    @cached_property
    def items(self) -> list["Layout"]:
        """What a list or mapping holds. A tuple has one for each position."""
        held = self._schema.get("values_schema") or self._schema.get("items_schema")
        return list(map(self._inner, held if isinstance(held, list) else [held] if held else []))

    @property
    def key_layout(self) -> "Layout":
        return self._inner(self._schema.get("keys_schema"))

    def at(self, step: int | str) -> "Layout":
        if field := self.by_key.get(step) if isinstance(step, str) else None:
            return field.layout
        if self.items:
            return self.items[min(step, len(self.items) - 1) if isinstance(step, int) else 0]
        return self._inner(None)

    def may_take(self, value: dict[str, Any] | list[Any]) -> bool:
        """False only if this type surely refuses the value."""
        if self.rewritten:
            return True
        if self.is_union:
            return any(member.may_take(value) for member in self.members)
        if isinstance(value, list):
            return not (self.is_record or self.kind == "dict" or self.kind in SCALAR_KINDS)
        if self.is_list or self.kind in SCALAR_KINDS:
            return False
        has_all = all(not value.keys().isdisjoint(field.keys) for field in self.fields if field.required)
        return has_all and not self.contradicts(value)

    def contradicts(self, value: dict[str, Any]) -> bool:
        """Whether one of this record's literal fields, such as its tag, has another value there."""
        return any(
            key in value and value[key] not in field.layout.options
            for key, field in self.by_key.items()
            if field.layout.kind == "literal" and not field.layout.rewritten
        )

    @cached_property
    def drops_slips(self) -> bool:
        """Whether a misspelt key would vanish here, though the app never asked for unknown keys to be ignored."""
        chosen = self._schema.get("extra_behavior") if self.kind == "typed-dict" else None
        if self.rewritten or self._config.get("extra_fields_behavior") or chosen in ("allow", "forbid"):
            return False
        return not all(field.required for field in self.fields)

    @cached_property
    def is_watched(self) -> bool:
        return any(layout.drops_slips for layout in self._reachable(set()))

    @cached_property
    def watched_keys(self) -> list[tuple[str, "Layout"]]:
        return [(key, field.layout) for key, field in self.by_key.items() if field.layout.is_watched]

    def _reachable(self, seen: set["Layout"]) -> Iterator["Layout"]:
        if self not in seen:
            seen.add(self)
            yield self
            for inner in (*(field.layout for field in self.fields), *self.items, *self.members):
                yield from inner._reachable(seen)


def _paths(alias: Any) -> list[list[Any]]:
    """pydantic spells an alias as a key, a path, or a choice of paths."""
    if not alias:
        return []
    if isinstance(alias, str):
        return [[alias]]
    return list(alias) if isinstance(alias[0], list) else [alias]
