"""Every schema of one app, each under a name of its own."""

import inspect
import re
from functools import partial
from typing import TYPE_CHECKING, Any

import pydantic

from onceward_contracts.problem import quote

from ...errors import SetupError
from . import records
from .keywords import DEFINITIONS, JsonSchema, ref, repointed, rewritten

if TYPE_CHECKING:
    from ...app import App, Check, CommandHandler

DIALECT = "https://json-schema.org/draft/2020-12/schema"


class Catalog:
    """`commands` gives the name of each kind's command among the `definitions`."""

    def __init__(self, app: "App") -> None:
        self.app_name = app.name
        # The place of "Command" is kept, so that no model of the app's takes the name.
        self.definitions: dict[str, JsonSchema] = {"Command": {}, **records.COMMON}
        self.commands: dict[str, str] = {}
        for kind in sorted(app.program.handlers):
            if kind in records.BUILT_IN:
                schema = records.command(kind, *records.BUILT_IN[kind])
            else:
                schema = self._own_command(kind, app.handlers[kind])
            self.commands[kind] = name = f"Command.{_slug(kind)}"
            self.definitions[name] = schema
        forms = [ref(name) for name in self.commands.values()]
        self.definitions["Command"] = {"oneOf": forms} if forms else {"not": {}}

    def json_schema(self, root: str = "Command") -> JsonSchema:
        """One document that holds them all, and validates the record named `root`."""
        return {"$schema": DIALECT, "title": f"{self.app_name} {root}", **ref(root), "$defs": self.definitions}

    def _own_command(self, kind: str, handler: "CommandHandler[..., Any]") -> JsonSchema:
        required: dict[str, JsonSchema] = {}
        optional = {"metadata": ref("Metadata")}
        if handler.metadata is not None:
            optional["metadata"] = {"allOf": [ref("Metadata"), self._adopt("Metadata", kind, handler.metadata)]}
        if handler.payload is None:
            optional["payload"] = {}
        else:
            members = optional if _takes_null(handler.payload) else required
            members["payload"] = self._adopt("Payload", kind, handler.payload)
        has_own_doc = handler.__doc__ not in (None, type(handler).__doc__)
        return records.command(kind, inspect.cleandoc(handler.__doc__ or "") if has_own_doc else "", required, optional)

    def _adopt(self, role: str, kind: str, check: "Check") -> JsonSchema:
        """Take in a check's schema and its definitions, and return a reference to it."""
        try:
            schema = rewritten(check.json_schema(), _without_discriminator)
        except pydantic.PydanticUserError as error:
            reason = str(error).partition("\n")[0]
            raise SetupError(
                f"The {role.lower()} of {quote(kind)} has no JSON Schema: {reason}. "
                "Give that type one with pydantic.WithJsonSchema."
            ) from None
        name, own = f"{role}.{_slug(kind)}", schema.pop("$defs", {})
        # Kinds share their models, unless one name stands for two things.
        clashes = any(self.definitions.get(key, each) != each for key, each in own.items())
        prefix = f"{name}." if clashes else ""
        moved = partial(repointed, prefix=DEFINITIONS + prefix)
        self.definitions[name] = rewritten(schema, moved)
        self.definitions |= {prefix + key: rewritten(each, moved) for key, each in own.items()}
        return ref(name)


def _without_discriminator(schema: JsonSchema) -> JsonSchema:
    # pydantic writes OpenAPI's, which AsyncAPI refuses. The members' own tags say as much.
    return {keyword: value for keyword, value in schema.items() if keyword != "discriminator"}


def _slug(kind: str) -> str:
    """A kind in the letters that AsyncAPI allows in a name. No two kinds have the same one."""
    return re.sub(r"[:/]|-(?=2d|2f|3a)", lambda found: f"-{ord(found[0]):x}", kind)


def _takes_null(check: "Check") -> bool:
    try:
        check.check(None)
    except Exception:
        # Whatever the app's own validator raises, the worker would reject the command.
        return False
    return True
