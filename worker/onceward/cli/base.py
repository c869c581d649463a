"""What every command shares: the settings as flags, an event loop, and errors as one line."""

import asyncio
import inspect
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer

from onceward_contracts.problem import OncewardError, quote

from ..errors import SetupError
from ..settings import Settings
from ..telemetry.logs import printable

if TYPE_CHECKING:
    from ..app import App

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

log = logging.getLogger("onceward")

# Exit statuses.
FAILED = 1
CANNOT_RUN = 2
PENDING = 3

CONNECTION = ("bootstrap", "journal")
SECURITY = tuple(name for name in Settings.model_fields if name.startswith(("security", "sasl", "oauth", "tls")))
NAMES = tuple(name for name in Settings.model_fields if name == "group" or name.endswith("_topic"))

AppArgument = Annotated[str, typer.Argument(metavar="MODULE:APP", help="Where the App is, such as billing:app.")]
NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The app's name.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

cli = typer.Typer(
    help="Apply each Kafka command at most once, and say what became of it.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback's locals would show passwords.
    pretty_exceptions_enable=False,
)

Body = Callable[..., Coroutine[Any, Any, int | None]]


def command(name: str, *own_settings: str, parent: typer.Typer = cli) -> Callable[[Body], Body]:
    """Declare `async def body(settings, ...)` as a command. What it returns is the exit status.

    Every command takes the connection flags. `own_settings` names further ones.
    """
    names = (*CONNECTION, *own_settings, *SECURITY, *NAMES)

    def declare(body: Body) -> Body:
        @wraps(body)
        def invoke(**arguments: Any) -> None:
            # It logs every failed try, beside the one line that is ours to say.
            logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
            sys.path.insert(0, os.getcwd())
            try:
                settings = Settings(**{setting: arguments.pop(setting) for setting in names})
                with asyncio.Runner(loop_factory=new_event_loop) as runner:
                    status = _run(runner, body(settings, **arguments))
            except OncewardError as error:
                complain(error)
                status = CANNOT_RUN
            raise typer.Exit(status or 0)

        parameters = [*list(inspect.signature(body).parameters.values())[1:], *map(_flag, names)]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        parent.command(name)(invoke)
        return body

    return declare


def _run(runner: asyncio.Runner, body: Coroutine[Any, Any, int | None]) -> int | None:
    """asyncio stops its loop when any task raises `SystemExit`. Here that fails only the task, and who awaits it."""
    main = runner.get_loop().create_task(body)

    async def outcome() -> int | None:
        return await main

    while True:
        try:
            return runner.run(outcome())
        except SystemExit as error:
            if main.done() and not main.cancelled() and main.exception() is error:
                raise
            log.error("A task called sys.exit(%r). That task has failed, and the process goes on.", error.code)


def _flag(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    panel = "Secure connections" if name in SECURITY else "Names" if name in NAMES else "Settings (ONCEWARD_*)"
    shown = str(field.default) if field.default is not None else False
    option = typer.Option(help=field.description, show_default=shown, rich_help_panel=panel)
    kind = field.annotation if field.annotation in (bool, int, float) else str
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def complain(error: OncewardError) -> None:
    print(f"onceward: {printable(error.prose())} [{error.code}]", file=sys.stderr)


def load_app(target: str) -> "App":
    from ..app import App

    module_name, _, attribute = target.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), attribute)):
        raise SetupError(f"Name the app as MODULE:APP, such as billing:app for billing.py, not {quote(target)}.")
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        # A fault inside the user's module deserves its traceback.
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise SetupError(f"There is no module {quote(module_name)} in this folder or on the Python path.") from None
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        apps = [name for name, value in vars(module).items() if isinstance(value, App)]
        hint = f" Try {module_name}:{apps[0]}." if apps else ""
        raise SetupError(f"The module {quote(module_name)} has no App named {quote(attribute)}.{hint}")
    return app
