"""What an app declares about its turns and gates."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import update_wrapper
from typing import Any

import pydantic

from onceward_contracts import jsontext
from onceward_contracts.errors import InvalidPayloadError
from onceward_contracts.invocation import checked_delay
from onceward_contracts.members import KIND_PATTERN, GateResponse
from onceward_contracts.problem import choices, quote, suggest
from onceward_contracts.records import Envelope
from onceward_contracts.wire import Command, decode_with_digits

from ..api.payloads import Shape
from ..errors import SetupError

# Together these leave the `gate_opened` event within the size of a record.
GATE_DATA_BYTES_MAX = 700_000
PROMPT_BYTES_MAX = 200_000
ACTIONS_MAX = 100
ACTION_LENGTH_MAX = 100


@dataclass(frozen=True, slots=True)
class TurnCode:
    """A turn function or a gate's handler. `shape` judges its last argument: the blocks, or the gate's data."""

    function: Callable[..., Awaitable[object]]
    shape: Shape | None
    repeatable: bool
    timeout: float

    def read(self, value: Any) -> Any:
        return value if self.shape is None else self.shape.check(value)

    def read_blocks(self, command: Command, envelope: Envelope) -> Any:
        has_decimals = self.shape is not None and self.shape.has_decimals
        return self.read((decode_with_digits(envelope.raw) if has_decimals else command).blocks)


@dataclass(frozen=True, slots=True)
class Gate:
    """A question for someone outside. A turn that returns it is parked until the answer comes."""

    name: str
    prompt: str
    actions: tuple[str, ...]
    data: Any
    expires_in: float | None
    typed_data: Any = None


class GateHandler:
    """A declared gate. It is still callable, as the function that it decorates."""

    def __init__(
        self,
        function: Callable[..., Any],
        step: TurnCode,
        name: str,
        actions: Sequence[str],
        values: Any,
        authorize: Callable[..., Any] | None,
        on_expiry: str | None,
    ) -> None:
        update_wrapper(self, function)
        if not KIND_PATTERN.fullmatch(name):
            raise SetupError(f"The gate name {quote(name)} must match {KIND_PATTERN.pattern}.")
        self._function = function
        self.step = step
        self.name = name
        self.actions = _checked_actions(name, actions)
        self.authorize = authorize
        self.on_expiry = None if on_expiry is None else self._own_action("on_expiry", on_expiry)
        by_action = values if isinstance(values, Mapping) else dict.fromkeys(self.actions, values)
        try:
            self._values = {
                self._own_action("values", action): Shape(annotation, name, "values")
                for action, annotation in by_action.items()
                if annotation is not None
            }
        except pydantic.PydanticUserError as error:
            reason = str(error).partition("\n")[0]
            raise SetupError(f"The values of the gate {quote(name)} cannot be checked: {reason}") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def _own_action(self, option: str, action: str) -> str:
        if action not in self.actions:
            allowed = choices(self.actions, suggest(str(action), self.actions))
            raise SetupError(f"{option} names {action!r}, which is no action of the gate {quote(self.name)}. {allowed}")
        return action

    def open(self, prompt: str, data: object = None, *, expires_in: float | timedelta | None = None) -> Gate:
        """The gate for a turn to return. `data` comes back to the handler. A number in `expires_in` is seconds."""
        if not isinstance(prompt, str):
            raise TypeError(f"a gate's prompt must be text, not {type(prompt).__name__}")
        jsontext.dump(prompt, "prompt", PROMPT_BYTES_MAX)
        data = {} if data is None else data
        shown, sparse = (
            jsontext.parse(jsontext.dump(data, "gate's data", GATE_DATA_BYTES_MAX, sparse)) for sparse in (False, True)
        )
        # Better to fail now than after somebody has answered.
        self.step.read(shown)
        typed_data = sparse if sparse != shown and self._gives_back(sparse, data) else None
        seconds = None if expires_in is None else checked_delay(expires_in, "expires_in")
        return Gate(self.name, prompt, self.actions, shown, seconds, typed_data)

    def _gives_back(self, plain: Any, data: object) -> bool:
        try:
            return bool(self.step.read(plain) == data)
        except InvalidPayloadError:
            return False

    @property
    def draws_defaults(self) -> bool:
        return any(shape.draws_defaults for shape in self._values.values())

    def read_values(self, response: GateResponse, envelope: Envelope) -> Any:
        shape = self._values.get(response.action)
        if shape is None:
            return response.values
        values = ((shape.has_decimals and decode_with_digits(envelope.raw).gate_response) or response).values
        try:
            return shape.check(values)
        except InvalidPayloadError:
            if values is not None:
                raise
        # No values at all suit a model whose every field has a default.
        return shape.check({})


def _checked_actions(name: str, actions: Sequence[str]) -> tuple[str, ...]:
    listed = () if isinstance(actions, str) else tuple(actions)
    are_names = all(isinstance(action, str) and 0 < len(action) <= ACTION_LENGTH_MAX for action in listed)
    if not (are_names and 0 < len(set(listed)) == len(listed) <= ACTIONS_MAX):
        raise SetupError(
            f"The gate {quote(name)} needs a list of 1 to {ACTIONS_MAX} different actions, each of 1 to "
            f'{ACTION_LENGTH_MAX} characters, as in actions=["approve", "deny"].'
        )
    return listed


@dataclass(slots=True)
class Script:
    """An app's turn function and gates. `concurrency` is how many turns one worker runs at once."""

    turn: TurnCode
    concurrency: int
    gates: Mapping[str, GateHandler]
