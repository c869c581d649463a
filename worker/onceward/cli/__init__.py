"""The `onceward` command: arguments in, text out."""

from . import serve
from .base import cli

__all__ = ["cli", "main", "serve"]


def main() -> None:
    cli()
