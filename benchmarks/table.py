"""A section's rows as Markdown tables."""

from collections.abc import Iterable

Row = tuple[str, ...]


class Heading(Row):
    """A row that starts a table, and names its columns."""


def show(name: str, rows: Iterable[Row]) -> None:
    """Print each row as it comes. A section that gives no heading gets two columns under its `name`."""
    for number, row in enumerate(rows):
        if isinstance(row, Heading):
            _start(row)
            continue
        if number == 0:
            _start((name, ""))
        print(_line(row), flush=True)


def _start(heading: Row) -> None:
    print(f"\n{_line(heading)}\n{'|---' * len(heading)}|", flush=True)


def _line(row: Row) -> str:
    return f"| {' | '.join(row)} |"
