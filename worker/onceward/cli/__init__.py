"""The `onceward` command: arguments in, text out."""

from . import console, dead_letters, demo, dev, resolve, schema, send, serve, show, status, tail, upkeep, verify
from .base import cli

__all__ = [
    "cli",
    "console",
    "dead_letters",
    "demo",
    "dev",
    "main",
    "resolve",
    "schema",
    "send",
    "serve",
    "show",
    "status",
    "tail",
    "upkeep",
    "verify",
]


def main() -> None:
    cli()
