"""The command that serves the operator's page."""

import asyncio
from typing import Annotated

import typer

from ..settings import Settings
from . import output
from .base import NameArgument, command
from .interrupts import until_interrupted


@command("console", "console_token")
async def console(
    settings: Settings,
    name: NameArgument,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve. Any address but loopback needs a token.")
    ] = "127.0.0.1:8460",
    allow_resolve: Annotated[
        bool, typer.Option("--allow-resolve", help="Let the page resolve doubts and release sessions. Needs a token.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further name that browsers reach it by. Needs a token.")
    ] = None,
) -> int:
    """Serve a page of the app's health, doubts, gates and commands. It shows lag if it has --bootstrap."""
    from ..console import Access, serving

    token = settings.console_token.get_secret_value() if settings.console_token else None
    access = Access(listen, token, may_resolve=allow_resolve, hosts=allow_host or ())

    async def serve() -> int:
        async with serving(name, settings, access) as address:
            output.say(f"The console of {name} is at {address} ({'can resolve' if allow_resolve else 'read-only'}).")
            return await asyncio.Future[int]()

    return await until_interrupted(serve())
