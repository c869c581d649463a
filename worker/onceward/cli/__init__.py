"""The `onceward` command: arguments in, text out."""

from . import demo, dev, schema, serve
from .base import cli

__all__ = ["cli", "demo", "dev", "main", "schema", "serve"]


def main() -> None:
    cli()
