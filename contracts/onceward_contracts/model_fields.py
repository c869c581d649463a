"""What the encoder needs to know about the fields of a model or a dataclass."""

import dataclasses
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import AliasChoices
from pydantic.fields import FieldInfo


class Field(NamedTuple):
    name: str
    # Its key in pydantic's dump, and a key under which its class reads it.
    dumped_as: str
    read_as: str
    is_left_out: bool = False
    info: FieldInfo | None = None

    def is_default(self, value: object, form: object) -> bool:
        """Whether a reader that finds no such field is sure to supply this very value."""
        info = self.info
        if info is None or (get_origin(info.annotation) is Literal and len(get_args(info.annotation)) == 1):
            # A tag is needed to choose the class, before any default is known.
            return False
        if info.default_factory is None:
            return bool(value == info.default)
        # Another process would draw another id or time, but not another empty container.
        is_empty = form in ([], {}) and not info.default_factory_takes_validated_data
        return is_empty and bool(value == info.get_default(call_default_factory=True))


@lru_cache(maxsize=4096)
def fields_of(cls: Any) -> tuple[Field, ...]:
    infos: dict[str, FieldInfo] | None = getattr(cls, "__pydantic_fields__", None)
    if infos is None:
        return tuple(Field(each.name, each.name, each.name, each.name[0] == "_") for each in dataclasses.fields(cls))
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    declared = [_field(name, info, config) for name, info in infos.items() if not info.init_var]
    computed = {name: info.alias or name for name, info in getattr(cls, "model_computed_fields", {}).items()}
    return (*declared, *(Field(name, key, key) for name, key in computed.items()))


def _field(name: str, info: FieldInfo, config: Any) -> Field:
    alias = info.validation_alias if config.get("validate_by_alias", True) else None
    read = [key for key in (alias.choices if isinstance(alias, AliasChoices) else [alias]) if isinstance(key, str)]
    if not read or config.get("validate_by_name") or config.get("populate_by_name"):
        read.append(name)
    dumped_as = info.serialization_alias or name
    return Field(
        name, dumped_as, dumped_as if dumped_as in read else read[0], bool(info.exclude) or name[0] == "_", info
    )
