"""Tables for people and JSON for scripts. Nothing that a user wrote is ever read as markup or as an escape code."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, TypeVar

from onceward_contracts.problem import WireError
from onceward_contracts.wire import Answer

from ..telemetry.logs import printable

Listed = TypeVar("Listed")

CELL_CHARS_MAX = 160
FACT_CHARS_MAX = 4000
LAST_COLUMN_MIN = 36

_STYLES = {
    **dict.fromkeys(("applied", "ok", "done", "sent"), "green"),
    **dict.fromkeys(("in_doubt", "pending", "warning", "not_applied", "retrying", "parked", "skipped"), "yellow"),
    **dict.fromkeys(("refused", "rejected", "failed"), "red"),
}


class Word(str):
    """One of our own words for a state, which a terminal shows in its colour."""


def print_json(value: object) -> None:
    # In ASCII, since JSON would otherwise let DEL, the C1 codes and direction overrides through.
    print(json.dumps(value, default=members_of), flush=True)


def print_json_text(raw: bytes) -> None:
    """Compact JSON as it stands, so that its numbers keep their digits, and in ASCII like `print_json`."""
    print(re.sub(r"[^ -~]+", lambda found: json.dumps(found[0])[1:-1], raw.decode()), flush=True)


def members_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def say(text: str) -> None:
    print(printable(text), flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def shown_id(text: str | None) -> str:
    """An id as it is; or, where that would mislead, as the JSON string that `--quoted` reads."""
    if text is None:
        return ""
    is_plain = text.isprintable() and text == text.strip() and not text.startswith('"')
    return text if is_plain else json.dumps(text)


def shown_json(value: object) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def shown_error(error: WireError | None) -> str:
    return f"{error['message']} [{error['code']}]" if error else ""


def shown_answer(answer: Answer) -> str:
    parts = (
        answer.disposition_kind or answer.type,
        "(duplicate)" if answer.duplicate else None,
        f"({answer.outcome})" if answer.disposition_kind == "refused" else None,
        shown_json(answer.result),
        shown_error(answer.error),
    )
    return " ".join(str(part) for part in parts if part)


def clipped(text: str, chars_max: int = CELL_CHARS_MAX) -> str:
    return text if len(text) <= chars_max else text[:chars_max] + "..."


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())


def shown_time(at_ms: int | None) -> str:
    if at_ms is None:
        return ""
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def print_table(headings: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(value: object) -> Text:
        text = "" if value is None else f"{value:,}" if type(value) is int else printable(str(value))
        return Text(text, _STYLES.get(text, "") if isinstance(value, Word) else "")

    cells = [[cell(value) for value in row] for row in rows]
    names = headings or [""] * len(cells[0])
    table = Table(box=None, pad_edge=False, show_header=headings is not None, header_style="bold")
    for index, heading in enumerate(names, 1):
        table.add_column(heading, overflow="fold", no_wrap=index < len(names))
    for row in cells:
        table.add_row(*row)
    # Only the last column may wrap, so that an id can be copied whole. A pipe gets each row on one line, for grep.
    console = Console()
    fixed = sum(2 + max(len(name), *(row[index].cell_len for row in cells)) for index, name in enumerate(names[:-1]))
    if not sys.stdout.isatty() or fixed + LAST_COLUMN_MIN > console.width:
        console.width = 1_000_000
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip(" ") for line in captured.get().rstrip("\n").split("\n")), flush=True)


def print_facts(facts: Mapping[str, object]) -> None:
    print_table(None, [(name, _fact(value)) for name, value in facts.items() if value not in (None, "")])


def _fact(value: object) -> object:
    if type(value) is not str or len(value) <= FACT_CHARS_MAX:
        return value
    return f"{clipped(value, FACT_CHARS_MAX)} (--json has the rest)"


def print_list(
    found: Sequence[Listed], limit: int, as_json: bool, table: Callable[[Sequence[Listed]], None], if_none: str
) -> None:
    """`found` has one more than `limit` if there are more."""
    if as_json:
        print_json(found[:limit])
    elif found:
        table(found[:limit])
    else:
        say(if_none)
    if len(found) > limit:
        warn(f"There are more than these {limit:,}. Raise --limit to see them.")


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar on the terminal's error stream, which leaves nothing behind."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda count: bar.advance(task, count)
