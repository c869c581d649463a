"""The one shape of every error: a stable code, structured details, and prose that inlines them."""

import dataclasses
import difflib
import json
from collections.abc import Iterable
from typing import Any, ClassVar, TypedDict
from uuid import UUID

QUOTED_CHARS_MAX = 200


class WireError(TypedDict):
    """An error as it is published, stored and printed."""

    code: str
    message: str
    details: dict[str, Any]


class CopyableError(Exception):
    """Survives `copy` and `pickle`, which would otherwise call `__init__` with whatever `args` holds."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (type(self), self.args, getattr(self, "cause", None)), vars(self)


def _revive(cls: type[BaseException], args: tuple[Any, ...], cause: object) -> BaseException:
    error = cls.__new__(cls, *args)
    if isinstance(cause, BaseException):
        error.__cause__ = cause
    return error


@dataclasses.dataclass(eq=False)
class OncewardError(CopyableError):
    """The base of Onceward's errors. A subclass is a dataclass whose fields are its details."""

    code: ClassVar[str]
    # False where it speaks of a server or of another command, which the sender of this one must not be told.
    is_for_senders: ClassVar[bool] = True

    def prose(self) -> str:
        """Say what is wrong and how to mend it, with nothing left to look up in the details."""
        return self.code

    def details(self) -> dict[str, Any]:
        """The facts behind the prose, as plain JSON."""
        return {field.name: _plain(getattr(self, field.name)) for field in dataclasses.fields(self)}

    def to_wire(self) -> WireError:
        return {"code": self.code, "message": self.prose(), "details": self.details()}

    def __str__(self) -> str:
        return self.prose()


def _plain(value: object) -> object:
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, BaseException):
        # An exception's text may hold secrets, and details are published.
        return type(value).__name__
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return value


def clip(text: str) -> str:
    """Shorten a user's text, so that an error about a huge value stays small."""
    return text if len(text) <= QUOTED_CHARS_MAX else text[:QUOTED_CHARS_MAX] + "..."


def quote(text: str) -> str:
    """A user's text inside prose: clipped, quoted, and with its control characters escaped."""
    return repr(clip(text))


def path_of(root: str, place: Iterable[object]) -> str:
    """A place in a value, as in `payload.lines[0]["unit price"]`."""
    path = root + "".join(map(_step, place))
    return (path if root else path.removeprefix(".")).encode(errors="backslashreplace").decode()


def _step(step: object) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    name = str(step)
    return f".{clip(name)}" if name.isidentifier() else f"[{json.dumps(clip(name), ensure_ascii=False)}]"


def suggest(given: str, allowed: Iterable[str]) -> str | None:
    """The allowed name that `given` most likely misspells, if any is near."""
    by_folded = {name.casefold(): name for name in allowed}
    near = difflib.get_close_matches(clip(given).casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[near[0]] if near else None


def choices(allowed: Iterable[object], suggestion: str | None) -> str:
    """The closing sentences of an error about a name: the near miss, then all that is allowed."""
    hint = f"Did you mean {quote(suggestion)}? " if suggestion else ""
    # Only text is quoted: whoever is told '1' would send a string.
    spelled = (quote(each) if isinstance(each, str) else json.dumps(each) for each in allowed)
    return f"{hint}Allowed: {', '.join(spelled) or 'none'}."
