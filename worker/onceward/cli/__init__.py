"""The `onceward` command: arguments in, text out."""

from . import demo, dev, serve
from .base import cli

__all__ = ["cli", "demo", "dev", "main", "serve"]


def main() -> None:
    cli()
