"""The command that publishes an app's wire format."""

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from typing import Annotated

import typer

from ..errors import SetupError
from ..settings import Settings
from .base import AppArgument, command, load_app


class Record(StrEnum):
    COMMAND = "command"
    ANSWER = "answer"
    EVENT = "event"
    ANNOUNCEMENT = "announcement"


@command("schema")
async def schema(
    settings: Settings,
    target: AppArgument,
    record: Annotated[
        Record | None, typer.Option(help="The record that the JSON Schema validates.", show_default="command")
    ] = None,
    asyncapi: Annotated[bool, typer.Option("--asyncapi", help="Print an AsyncAPI 3 document instead.")] = False,
    api_version: Annotated[
        str | None, typer.Option(help="The version that the AsyncAPI document states.", show_default="1.0.0")
    ] = None,
) -> None:
    """Print JSON Schema for the app's records and each kind's payload. It needs no server."""
    from ..inspect.schemas import Catalog, asyncapi_document

    if asyncapi and record:
        raise SetupError("An AsyncAPI document describes every record, so leave --record out.")
    if api_version and not asyncapi:
        raise SetupError("Only an AsyncAPI document states a version, so give --asyncapi too.")
    # Whatever the app prints as it loads must stay out of the document.
    with redirect_stdout(sys.stderr):
        catalog = Catalog(load_app(target))
    if asyncapi:
        document = asyncapi_document(catalog, settings, api_version or "1.0.0")
    else:
        document = catalog.json_schema((record or Record.COMMAND).capitalize())
    print(json.dumps(document, indent=2))
