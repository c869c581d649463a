"""Finds the misspelt optional fields that pydantic would drop in silence.

Other unknown keys pass, so that a producer may add a field before the workers know it.
"""

from functools import lru_cache
from typing import Any

from .faults import NO_SUCH_FIELD, UNKNOWN_FIELD, Fault, Place
from .layout import Field, Layout

UNKNOWN_KEYS_EXAMINED = 1_000
_KEY_CHARS_MAX = 100
_SEPARATORS = str.maketrans("", "", "_- ")

_Stray = tuple[Layout, dict[str, Any], Place, str]


def find_slips(layout: Layout, value: object) -> list[Fault]:
    strays: list[_Stray] = []
    _collect(layout, value, (), strays)
    slips = []
    for record, members, place, key in strays[:UNKNOWN_KEYS_EXAMINED]:
        for field in _resembled(record, key):
            if members.keys().isdisjoint(field.keys):
                slips.append(Fault((*place, key), UNKNOWN_FIELD, NO_SUCH_FIELD, record.names, None, field.keys[0]))
                break
    return slips


def _collect(layout: Layout, value: Any, place: Place, strays: list[_Stray]) -> None:
    if layout.is_record:
        if type(value) is dict:
            known = layout.by_key
            if layout.drops_slips and not value.keys() <= known.keys():
                strays += [
                    (layout, value, place, key) for key in value if key not in known and len(key) <= _KEY_CHARS_MAX
                ]
            for key, inner in layout.watched_keys:
                if key in value:
                    _collect(inner, value[key], (*place, key), strays)
    elif isinstance(value, dict | list) and layout.is_watched:
        if layout.is_union:
            # With more than one, there is no telling which member pydantic took.
            takers = {member for member in layout.members if member.may_take(value)}
            if len(takers) == 1:
                _collect(takers.pop(), value, place, strays)
        else:
            for step, part in value.items() if isinstance(value, dict) else enumerate(value):
                _collect(layout.at(step), part, (*place, step), strays)


@lru_cache(maxsize=4096)
def _resembled(record: Layout, key: str) -> list[Field]:
    return [
        field
        for field in record.fields
        if not field.required and (key == field.python_name or any(is_slip(key, name) for name in field.keys))
    ]


def is_slip(given: str, name: str) -> bool:
    """Whether two names differ only in style, or by one slip of the fingers.

    This rejects commands, so it is far stricter than a suggestion: `created_at` is no slip for `updated_at`,
    nor `line2` for `line1`, `offset_y` for `offset_x`, or `data` for `date`.
    """
    given, name = (text.casefold().translate(_SEPARATORS) for text in (given, name))
    if given == name:
        return True
    shorter = min(len(given), len(name))
    if shorter < 4 or abs(len(given) - len(name)) > 1:
        return False
    same = next((index for index in range(shorter) if given[index] != name[index]), shorter)
    given, name = given[same:], name[same:]
    if given[:1].isdigit() or name[:1].isdigit():
        return False
    swapped = given == name[1::-1] + name[2:]
    mistyped = given[1:] == name[1:] != "" and shorter >= 6
    return swapped or mistyped or given[1:] == name or given == name[1:]
