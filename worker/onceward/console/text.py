"""Values as text for the page. Whatever a user wrote stays text, and nothing in it can hide or reorder."""

import json
import shlex
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from ..telemetry.logs import printable

JSON_CHARS_MAX = 200_000
_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finished,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {each.__name__: each for each in (number, clock, timestamp, duration, exact, pretty)}
    templates.globals |= {"url": url, "shell_line": shell_line}
    return templates


def _finished(value: object) -> object:
    """Every value on its way into a page, so that no template can forget."""
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def exact(text: str) -> Markup:
    """An id, with its invisible characters set apart from a backslash that is really there."""
    runs = ((is_plain, "".join(run)) for is_plain, run in groupby(text, str.isprintable))
    parts = (run if is_plain else Markup("<mark>%s</mark>") % printable(run) for is_plain, run in runs)
    return Markup('<bdi class="id">%s</bdi>') % Markup().join(parts)


def pretty(value: object) -> Markup:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    lines = text[:JSON_CHARS_MAX].split("\n")
    if len(text) > JSON_CHARS_MAX:
        lines.append(f"... cut at {JSON_CHARS_MAX:,} characters. `onceward show --json` prints it whole.")
    return Markup("\n").join(map(printable, lines))


def number(value: int | None) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,}"


def clock(at_ms: int) -> str:
    return timestamp(at_ms)[11:19]


def timestamp(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(" ", "milliseconds")[:23]


def duration(ms: int) -> str:
    seconds = abs(ms) / 1000
    return next((f"{int(seconds // size)} {unit}" for size, unit in _UNITS if seconds >= size), f"{abs(ms)} ms")


def url(path: str, /, **query: object) -> str:
    """Relative, so that a proxy may serve the console under any prefix. An id such as ".." is safe only in a query."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"./{path}?{given}" if given else f"./{path}"


def shell_line(verb: str, app: str, ids: list[str], *flags: str) -> str:
    """A command that is safe to paste, whatever the ids hold."""
    if not all(each.isprintable() for each in ids):
        ids, flags = [json.dumps(each) for each in ids], (*flags, "--quoted")
    words = [*flags, "--", *ids] if any(each.startswith("-") for each in ids) else [*ids, *flags]
    return shlex.join(["onceward", verb, app, *words])
