"""What the encoder needs to know about the fields of a model or a dataclass."""

import dataclasses
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import AliasChoices
from pydantic.fields import FieldInfo

_CONTAINERS = (list, dict, set, frozenset, tuple)


class Field(NamedTuple):
    name: str
    # Its key in pydantic's dump, and a key under which its class reads it.
    dumped_as: str
    read_as: str
    is_left_out: bool = False
    # Given if a reader that finds no such field can be left to fill it in.
    info: FieldInfo | None = None

    def is_default(self, model: object, form: object) -> bool:
        """Whether such a reader is sure to supply this very value."""
        info, value = self.info, getattr(model, self.name)
        if info is None:
            return False
        if info.default_factory is None:
            return bool(value == info.default)
        # Another process would draw another id or time, but not another empty container.
        is_fixed = form in ([], {}) or not draws(info.default_factory)
        return is_fixed and bool(value == info.get_default(call_default_factory=True, validated_data=vars(model)))


def draws(factory: object) -> bool:
    """Whether a `default_factory` may give another value each time. One like `lambda: ["new"]` names nothing."""
    if isinstance(factory, FunctionType):
        code = factory.__code__
        has_inner_code = any(isinstance(constant, CodeType) for constant in code.co_consts)
        return bool(code.co_names or code.co_freevars or code.co_argcount or code.co_kwonlyargcount or has_inner_code)
    return callable(factory) and factory not in _CONTAINERS


@lru_cache(maxsize=4096)
def fields_of(cls: Any) -> tuple[Field, ...]:
    infos: dict[str, FieldInfo] | None = getattr(cls, "__pydantic_fields__", None)
    if infos is None:
        return tuple(Field(each.name, each.name, each.name, each.name[0] == "_") for each in dataclasses.fields(cls))
    declared = [_field(cls, name, info) for name, info in infos.items() if not info.init_var]
    computed = {name: info.alias or name for name, info in getattr(cls, "model_computed_fields", {}).items()}
    return (*declared, *(Field(name, key, key) for name, key in computed.items()))


def _field(cls: Any, name: str, info: FieldInfo) -> Field:
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    alias = info.validation_alias if config.get("validate_by_alias", True) else None
    read = [key for key in (alias.choices if isinstance(alias, AliasChoices) else [alias]) if isinstance(key, str)]
    if not read or config.get("validate_by_name") or config.get("populate_by_name"):
        read.append(name)
    dumped_as = info.serialization_alias or name
    read_as = dumped_as if dumped_as in read else read[0]
    return Field(name, dumped_as, read_as, bool(info.exclude) or name[0] == "_", None if _is_tag(cls, name) else info)


def _is_tag(cls: Any, name: str) -> bool:
    """Whether its default says which class this is, to a reader that has a union or a base class."""
    own, *inherited = (
        each.__pydantic_fields__[name] for each in cls.__mro__ if name in getattr(each, "__pydantic_fields__", ())
    )
    if get_origin(own.annotation) is Literal and len(get_args(own.annotation)) == 1:
        return True
    return any((base.default, base.default_factory) != (own.default, own.default_factory) for base in inherited)
