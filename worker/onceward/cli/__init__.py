"""The `onceward` command: arguments in, text out."""

from . import console, dead_letters, demo, dev, resolve, schema, send, serve, show, status, tail, upkeep, verify
from .base import cli

__all__ = [
    "cli",
    "console",
    "dead_letters",
    "demo",
    "dev",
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

# The help lists commands by purpose, and not in the order that their modules were imported.
_PANELS = {
    "Run": ("demo", "dev", "run", "recover", "send"),
    "Look": ("status", "show", "commands", "search", "doubts", "held", "gates", "tail", "console"),
    "Decide": ("resolve", "release"),
    "Set up and check": ("topics", "migrate", "schema", "doctor", "verify", "prune"),
}
_PANEL_OF: dict[str | None, str] = {name: panel for panel, names in _PANELS.items() for name in names}
_RANK = {name: rank for rank, name in enumerate(_PANEL_OF)}
cli.registered_commands.sort(key=lambda command: _RANK.get(command.name, len(_RANK)))
for _command in cli.registered_commands:
    _command.rich_help_panel = _PANEL_OF.get(_command.name)
