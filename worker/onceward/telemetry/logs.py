"""The process's logs, on standard error: JSON for a collector, and plain lines for a person."""

import json
import logging
import sys
from datetime import UTC, datetime
from pathlib import Path

# What every record has. Anything more came from `extra=`.
_STANDARD_FIELDS = frozenset([*vars(logging.makeLogRecord({})), "message", "asctime"])


def configure(level: str = "info", form: str | None = None, own_package: str = "") -> None:
    """With no `form`, text on a terminal and else JSON. Handlers that are there already are left in charge."""
    handler = logging.StreamHandler()
    is_text = sys.stderr.isatty() if form is None else form == "text"
    handler.setFormatter(TextFormatter() if is_text else JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    # Below WARNING, libraries write what they were given: httpx logs each URL, with any key in it.
    for name in _library_names() - {"onceward", own_package}:
        if (logger := logging.getLogger(name)).level == logging.NOTSET:
            logger.setLevel(max(logging.WARNING, logging.getLogger().level))
    # It logs every retry of an outage that the worker reports once, and at DEBUG whole records.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").addFilter(_is_news)


def _library_names() -> set[str]:
    """A library's loggers are named after its package, while an app's may have any name."""
    folders = [folder for folder in map(Path, sys.path) if folder.name in ("site-packages", "dist-packages")]
    installed = {entry.name.removesuffix(".py") for folder in folders for entry in folder.glob("*")}
    return {"asyncio", *filter(str.isidentifier, installed)}


def _is_news(record: logging.LogRecord) -> bool:
    """aiokafka shields some requests, so one that the worker gave up on fails later, with nobody to hear it."""
    error = record.exc_info[1] if record.exc_info else None
    return not (type(error).__module__.startswith("aiokafka.") and "never retrieved" in record.getMessage())


def printable(text: str) -> str:
    """Users' text for a terminal: anything that could move the cursor or hide is spelled out."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _trace_ids() -> dict[str, str]:
    # If nothing has imported it, nothing is tracing.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None or not (context := current_span().get_span_context()).is_valid:
        return {}
    return {"trace_id": f"{context.trace_id:032x}", "span_id": f"{context.span_id:016x}"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_trace_ids(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            entry["stack"] = record.stack_info
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS | entry.keys()}
        # The standard encoder, since it takes lone surrogates and escapes all that is not ASCII.
        try:
            return json.dumps(entry | extra, default=str, allow_nan=False)
        except (TypeError, ValueError):
            return json.dumps(entry | {name: repr(value) for name, value in extra.items()})


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        first, *rest = map(printable, super().format(record).split("\n"))
        if ids := _trace_ids():
            first += f" [trace {ids['trace_id']}]"
        # Indented, so that a line break in a user's text cannot pass for a record of its own.
        return "\n    ".join([first, *rest])
