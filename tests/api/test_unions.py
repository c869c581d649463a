"""A payload never arrives as another class of its handler's union."""

from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from onceward.api.payloads import Shape
from onceward_contracts import InvalidPayloadError
from onceward_contracts.wire import command_record, encode_command


class Ship(BaseModel):
    order: str
    express: bool = False


class Cancel(BaseModel):
    order: str
    reason: str | None = None


class Hold(BaseModel):
    order: str
    kind: Literal["hold"] = "hold"


class Batch(BaseModel):
    actions: list[Ship | Cancel]


def arrival(annotation, value):
    _, command = encode_command(command_record("s", "c", "k", value, {}))
    return Shape(annotation, "k").check(command.payload)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Ship | Cancel, Cancel(order="7", reason=None)),
        (Ship | Cancel | Hold, Hold(order="7")),
        (Batch, Batch(actions=[Ship(order="7")])),
        (Annotated[Ship | Cancel, Field(union_mode="left_to_right")], Ship(order="7")),
        (Ship | dict | None, Ship(order="7")),
    ],
)
def test_what_can_be_told_apart_arrives(annotation, value):
    assert arrival(annotation, value) == value


@pytest.mark.parametrize(
    ("annotation", "value", "path"),
    [
        (Ship | Cancel, Cancel(order="7"), "payload"),
        (dict[str, list[Ship | Cancel | None]], {"all": [None, Cancel(order="7")]}, "payload.all[1]"),
    ],
)
def test_a_tie_is_rejected_by_name(annotation, value, path):
    with pytest.raises(InvalidPayloadError, match="Ship and Cancel alike") as rejection:
        arrival(annotation, value)
    assert [problem["path"] for problem in rejection.value.problems] == [path]
