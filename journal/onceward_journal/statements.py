"""Reads the SQL in `sql/` and `migrations/`."""

import re
from functools import cache
from importlib.resources import files


@cache
def statements(file: str) -> dict[str, str]:
    """The statements of sql/FILE.sql, each under the name on the `-- name:` line before it."""
    text = (files(__package__) / "sql" / f"{file}.sql").read_text("utf-8")
    _, *parts = re.split(r"^-- name: (\w+)$", text, flags=re.MULTILINE)
    bodies = (re.sub(r"^\s*--.*\n", "", body, flags=re.MULTILINE).strip().removesuffix(";") for body in parts[1::2])
    return dict(zip(parts[::2], bodies, strict=True))


@cache
def migrations(dialect: str) -> list[str]:
    folder = files(__package__) / "migrations" / dialect
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda file: file.name)]
