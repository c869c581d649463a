"""A delivery that borrows a command's id is rejected, and one that truly repeats it is no conflict.

The answers say which delivery an id is bound to: it need not be the first, which may be rejected or overtaken.
The journal is taken to be undamaged, since a row that cannot be read conflicts with everything.
"""

from typing import Any

from .evidence import Sent, code_of, digest_of, place_of, spelt
from .report import Breach, Report


def _name(record: dict[str, Any]) -> int:
    return hash((record["session_id"], record["command_id"]))


def _respelt(value: Any) -> Any:
    """1.0 is the same JSON value as 1."""
    if isinstance(value, dict):
        return {name: _respelt(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_respelt(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


def _content(command: dict[str, Any]) -> int | None:
    """What a repeat must share with its command, beside the runtime id. `None` if it is too malformed to say."""
    try:
        tenant = (command.get("principal") or {}).get("tenant")
        members = [command.get(name) for name in ("command_kind", "payload", "blocks", "gate_response")]
        return digest_of(_respelt([tenant, *members]))
    except (AttributeError, TypeError, RecursionError):
        return None


class Conflicts:
    def __init__(self, report: Report) -> None:
        self._report = report
        # Most ids only ever have one content, so a delivery's own is kept only where it differs from the first.
        self._first_contents: dict[int, int | None] = {}
        self._other_contents: dict[int, int | None] = {}
        self._runtime_ids: dict[int, str] = {}
        self._contested: set[int] = set()
        # Of a contested id, the content and runtime id that it was first answered with.
        self._bound: dict[int, tuple[int | None, str]] = {}
        self._conflicts: dict[int, int] = {}

    def sent(self, record: Sent, command: dict[str, Any]) -> None:
        name, place, content = _name(command), place_of(record), _content(command)
        if self._first_contents.setdefault(name, content) != content:
            self._other_contents[place] = content
            self._contested.add(name)
        if runtime_id := command.get("runtime_command_id"):
            self._runtime_ids[place] = str(runtime_id).lower()
            self._contested.add(name)

    def answer(self, answer: dict[str, Any]) -> None:
        place = place_of(answer["source"])
        if answer["type"] == "rejected":
            if code_of(answer) == "MAPPING_CONFLICT":
                self._conflicts[place] = _name(answer)
        elif (name := _name(answer)) in self._contested:
            self._bound.setdefault(name, (self._content_at(place, name), answer["runtime_command_id"]))
            if self._borrows(place, name):
                what = f"borrows the id {answer['command_id']!r}, and was not rejected"
                self._report.add(Breach.WRONG_CONFLICT, spelt(place), what)

    def conclude(self) -> None:
        # Only now, since a command that waits to run again has bound its id and has no answer yet.
        for place, name in self._conflicts.items():
            if not (name in self._bound and self._borrows(place, name)):
                self._report.add(Breach.WRONG_CONFLICT, spelt(place), "was rejected, and conflicts with nothing")

    def _content_at(self, place: int, name: int) -> int | None:
        return self._other_contents.get(place, self._first_contents[name])

    def _borrows(self, place: int, name: int) -> bool:
        content, runtime_id = self._bound[name]
        # A delivery with no runtime id accepts the one that is bound.
        return self._content_at(place, name) != content or self._runtime_ids.get(place, runtime_id) != runtime_id
