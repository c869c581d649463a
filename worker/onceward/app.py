"""What a user declares: an app, and a handler for each kind of command."""

import inspect
import typing
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Protocol, TypeVar, overload

import pydantic

from onceward_contracts import Provider
from onceward_contracts.members import BUILT_IN_KINDS, KIND_PATTERN
from onceward_contracts.problem import choices, quote, suggest
from onceward_contracts.records import Effects, Envelope, Isolation
from onceward_contracts.rules.modes import MODES
from onceward_contracts.wire import Command, decode_with_digits

from .api.payloads import Shape
from .api.payloads.drawn import read_alike
from .core.engine import Program
from .core.handlers import Handler, Read
from .core.invoke import Callee
from .errors import SetupError
from .settings import check_app_name, check_topic_name

if TYPE_CHECKING:
    from .roles.direct import DirectHosts
    from .turns import GateHandler, TurnCode

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")
Function = TypeVar("Function", bound=Callable[..., Any])
Lifespan = Callable[["App"], AbstractAsyncContextManager[object]]
TurnEffects = Literal["at_most_once", "idempotent"]


class Check(Protocol):
    """Judges plain JSON, and gives what the handler receives. It raises an `OncewardError` to reject."""

    def check(self, value: Any, /) -> Any: ...

    def json_schema(self) -> dict[str, Any]: ...


class CommandHandler(Generic[Parameters, Returned]):
    """A declared handler. It is still callable, and takes its two hooks as decorators."""

    def __init__(
        self,
        function: Callable[Parameters, Returned],
        handler: Handler,
        payload: Check | None,
        metadata: Check | None,
    ) -> None:
        update_wrapper(self, function)
        self._function = function
        self._handler = handler
        self.payload = payload
        self.metadata = metadata

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        return self._function(*args, **kwargs)

    def reconcile(self, hook: Function) -> Function:
        """Declare `hook(ctx, payload)`, asked when the outcome is unknown: `Applied`, `NotApplied` or `None`."""
        self._handler.reconcile = self._hook("reconcile", hook, ("ctx", "payload"))
        return hook

    def on_settled(self, hook: Function) -> Function:
        """Declare `hook(ctx, payload, answer)`, which uses only `ctx` and commits with the disposition."""
        self._handler.on_settled = self._hook("on_settled", hook, ("ctx", "payload", "answer"))
        return hook

    def _hook(self, name: str, hook: Callable[..., Any], parameters: tuple[str, ...]) -> Callee:
        if getattr(self._handler, name) is not None:
            raise SetupError(f"The handler of {quote(self._handler.kind)} already has a {name} hook.")
        return callee_of(hook, parameters)


class App:
    """A named set of handlers. `lifespan(app)` is an async context manager around the app's own resources.

    `source` names an existing topic in a format of its own, which `@app.decode` turns into commands.
    """

    def __init__(self, name: str, *, source: str | None = None, lifespan: Lifespan | None = None) -> None:
        self.name = check_app_name(name)
        self.source = source if source is None else check_topic_name(source)
        self.decoder: Callee | None = None
        self.program = Program(name)
        self.handlers: dict[str, CommandHandler[..., Any]] = {}
        self.gates: dict[str, GateHandler] = {}
        self._lifespan = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan
        self._direct: DirectHosts | None = None

    def lifespan(self) -> AbstractAsyncContextManager[object]:
        return nullcontext() if self._lifespan is None else self._lifespan(self)

    def command(
        self,
        kind: str,
        *,
        effects: Effects = "at_most_once",
        on_doubt: Literal["park", "continue"] = "park",
        retries: int | None = None,
        timeout: float = 60,
        concurrency: int | None = None,
        rate: float | None = None,
        pause_after: int | None = 10,
        schema: Check | None = None,
        metadata: Check | None = None,
        isolation: Isolation | None = None,
    ) -> Callable[[Callable[Parameters, Returned]], CommandHandler[Parameters, Returned]]:
        """Declare `handler(ctx, payload)` for a kind. `effects` says what it may touch.

        `concurrency` and `rate` (starts a second) are per worker. After `pause_after` unexpected failures
        in a row the kind is paused and probed. `schema` judges the payload in place of its annotation.
        `isolation` is the level of a `transaction` handler's transaction, if not the database's default.
        """
        self._check_kind(kind)
        _check_choice("effects", effects, [name for name in MODES if name])
        _check_choice("on_doubt", on_doubt, ["park", "continue"])
        limits = {"timeout": timeout, "concurrency": concurrency, "rate": rate, "pause_after": pause_after}
        for name, limit in limits.items():
            if limit is not None or name == "timeout":
                _check_positive(name, limit)
        if retries is not None and retries < 0:
            raise SetupError(f"retries must be zero or more, not {retries!r}.")
        mode = MODES[effects]
        if isolation is not None:
            _check_choice("isolation", isolation, list(typing.get_args(Isolation)))
            if not mode.uses_database:
                raise SetupError(f'isolation= is only for effects="transaction", not for {quote(effects)}.')

        def declare(function: Callable[Parameters, Returned]) -> CommandHandler[Parameters, Returned]:
            self._check_kind(kind)
            callee = callee_of(function, ("ctx", "payload"))
            if mode.uses_database and callee.in_thread:
                raise SetupError(f"The handler of {quote(kind)} must be an `async def`, to await ctx.db.")
            payload = schema or shape_of(function, 1, kind)
            handler = self.program.handlers[kind] = Handler(
                kind,
                callee,
                mode,
                read=_reader(payload, metadata),
                reads_slowly=_is_slow(payload),
                retries=mode.retries if retries is None else retries,
                timeout=timeout,
                holds_on_doubt=on_doubt == "park",
                concurrency=concurrency,
                rate=rate,
                pause_after=pause_after,
                isolation=isolation,
            )
            declared = CommandHandler(function, handler, payload, metadata)
            self.handlers[kind] = declared
            return declared

        return declare

    def decode(self, decoder: Function) -> Function:
        """Declare `decoder(record)`, which gives `record.command(...)`, or `None` to skip a record of the source."""
        if self.source is None:
            raise SetupError('A decoder needs a topic to read, as in App("mailer", source="signups").')
        if self.decoder is not None:
            raise SetupError(f"The app {self.name!r} already has a decoder.")
        self.decoder = callee_of(decoder, ("record",))
        return decoder

    @overload
    def turn(self, function: Function, /) -> Function: ...

    @overload
    def turn(
        self, /, *, effects: TurnEffects = ..., timeout: float = ..., concurrency: int = ...
    ) -> Callable[[Function], Function]: ...

    def turn(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        effects: TurnEffects = "at_most_once",
        timeout: float = 3600,
        concurrency: int = 256,
    ) -> Any:
        """Declare `function(turn, blocks)`, which runs for each input, and so serve the five built-in kinds.

        `concurrency` is how many turns one worker runs at once. An `idempotent` turn whose worker died runs again.
        """
        from . import turns

        _check_positive("concurrency", concurrency)

        def declare(function: Function) -> Function:
            if BUILT_IN_KINDS & self.program.handlers.keys():
                raise SetupError(f"The app {self.name!r} already has a turn function.")
            step = _code_of(function, "input", ("turn", "blocks"), effects, timeout)
            turns.install(self.program, turns.Script(step, concurrency, self.gates))
            return function

        return declare if function is None else declare(function)

    def gate(
        self,
        name: str,
        *,
        actions: Sequence[str] = (),
        values: Any = None,
        authorize: Callable[..., Any] | None = None,
        on_expiry: str | None = None,
        effects: TurnEffects = "at_most_once",
        timeout: float = 3600,
    ) -> Callable[[Callable[..., Any]], "GateHandler"]:
        """Declare `handler(turn, response, data)`, which carries a turn on when this gate is answered.

        `values` is the type of a response's values, or a mapping from action to type. `authorize(principal,
        response, data)` says who may answer. An expired gate takes the action `on_expiry`, or else ends its turn.
        """
        from . import turns

        if not isinstance(name, str):
            raise SetupError('Name the gate, as in @app.gate("refund", actions=["approve", "deny"]).')
        vets = authorize and callee_of(authorize, ("principal", "response", "data")).function

        def declare(function: Callable[..., Any]) -> "GateHandler":
            if name in self.gates:
                raise SetupError(f"The gate {quote(name)} already has a handler.")
            step = _code_of(function, name, ("turn", "response", "data"), effects, timeout)
            handler = self.gates[name] = turns.GateHandler(function, step, name, actions, values, vets, on_expiry)
            return handler

        return declare

    def _check_kind(self, kind: str) -> None:
        if not isinstance(kind, str):
            raise SetupError('Name the kind, as in @app.command("charge").')
        if not KIND_PATTERN.fullmatch(kind):
            raise SetupError(f"The kind {quote(kind)} must match {KIND_PATTERN.pattern}.")
        if kind in BUILT_IN_KINDS:
            raise SetupError(f"{quote(kind)} is a built-in kind, served by @app.turn. Give yours another name.")
        if kind in self.program.handlers:
            raise SetupError(f"The kind {quote(kind)} already has a handler.")

    @asynccontextmanager
    async def open(self, journal_url: str | None, session_id: str) -> AsyncIterator[Provider]:
        """Take a session's lease, with no Kafka, and yield its provider. With no journal, it can apply nothing."""
        from .roles.direct import DirectHosts

        self._direct = self._direct or DirectHosts(self.program, self.lifespan)
        async with self._direct.open(journal_url, session_id) as provider:
            yield provider


def _code_of(
    function: Callable[..., Any], name: str, parameters: tuple[str, ...], effects: TurnEffects, timeout: float
) -> "TurnCode":
    from .turns import TurnCode

    _check_choice("effects", effects, list(typing.get_args(TurnEffects)))
    _check_positive("timeout", timeout)
    callee = callee_of(function, parameters)
    if callee.in_thread:
        raise SetupError(f"{_name(function)} must be an `async def`, since an interrupt cannot stop a thread.")
    shape = shape_of(function, len(parameters) - 1, name, parameters[-1])
    return TurnCode(callee.function, shape, MODES[effects].repeatable, timeout)


def _check_positive(name: str, limit: object) -> None:
    if not (isinstance(limit, int | float) and limit > 0):
        raise SetupError(f"{name} must be a number above zero, not {limit!r}.")


def _check_choice(name: str, given: str, allowed: list[Any]) -> None:
    if given not in allowed:
        raise SetupError(f"{name}={given!r} is unknown. {choices(allowed, suggest(str(given), allowed))}")


def _is_slow(check: Check | None) -> bool:
    """Whether it walks the value in Python."""
    return check.has_decimals or check.draws_defaults if isinstance(check, Shape) else check is not None


def _reader(payload: Check | None, metadata: Check | None) -> Read | None:
    if payload is None and metadata is None:
        return None
    has_decimals = isinstance(payload, Shape) and payload.has_decimals
    draws_defaults = isinstance(payload, Shape) and payload.draws_defaults

    def read(command: Command, envelope: Envelope) -> Any:
        if metadata is not None:
            metadata.check(command.metadata or {})
        if payload is None:
            return command.payload
        value = decode_with_digits(envelope.raw).payload if has_decimals else command.payload
        return read_alike(partial(payload.check, value), envelope) if draws_defaults else payload.check(value)

    return read


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__qualname__", None) or repr(function)


def callee_of(function: Callable[..., Any], parameters: tuple[str, ...]) -> Callee:
    """How to call a user's function. It may leave out the last of `parameters`, down to the first."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SetupError(f"{_name(function)} yields, so calling it would run none of its code. Return instead.")
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    signature = inspect.signature(function)
    leading = list(signature.parameters.values())[: len(parameters)]
    if keyword := next((each for each in leading if each.kind is each.KEYWORD_ONLY and each.name in parameters), None):
        raise SetupError(f"{_name(function)} is given {keyword.name} by position, so it cannot be keyword-only.")
    for count in range(len(parameters), 0, -1):
        try:
            signature.bind(*parameters[:count])
        except TypeError:
            continue
        if count == len(parameters):
            return Callee(function, not is_async)
        return Callee(lambda *arguments, count=count: function(*arguments[:count]), not is_async)
    raise SetupError(f"{_name(function)} must take ({', '.join(parameters)}).")


def shape_of(function: Callable[..., Any], position: int, name: str, root: str = "payload") -> Shape | None:
    """The shape that the annotation of one parameter asks for, if it asks for any."""
    parameters = list(inspect.signature(function).parameters.values())
    annotation = parameters[position].annotation if position < len(parameters) else Any
    try:
        # Only this one is resolved: the others may name what is imported for type checking alone.
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        annotation = typing.get_type_hints(holder, namespace, include_extras=True)["value"]
        return None if annotation in (Any, inspect.Parameter.empty, object) else Shape(annotation, name, root)
    except (NameError, pydantic.PydanticUserError) as error:
        reason = str(error).partition("\n")[0]
        raise SetupError(f"The {root} of {_name(function)} has an annotation that cannot be used: {reason}") from None
