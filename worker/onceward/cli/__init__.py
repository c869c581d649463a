"""The `onceward` command: arguments in, text out."""

from . import demo, dev, resolve, schema, send, serve, verify
from .base import cli

__all__ = ["cli", "demo", "dev", "main", "resolve", "schema", "send", "serve", "verify"]


def main() -> None:
    cli()
