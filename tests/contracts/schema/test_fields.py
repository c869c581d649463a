from datetime import UTC, date, datetime

import pytest

from onceward_contracts.schema import Field, Fields
from tests.contracts.schema.notebook import note, notebook, refusal


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("due_on", "2031-03-09", date(2031, 3, 9)),
        ("due_on", "2031-03-09T07:05:00Z", datetime(2031, 3, 9, 7, 5, tzinfo=UTC)),
        ("weight", "48", 48),
        ("weight", "0.75", 0.75),
        ("weight", "-9223372036854775808", -(2**63)),
        ("weight", 48, 48),
        ("pinned", "false", False),
        ("pinned", True, True),
        ("carrier", "by\r\nsea", "by\nsea"),
        ("author", "Ida", "Ida"),
    ],
)
def test_a_value_arrives_typed(key, given, value):
    read = notebook.create.check(note(metadata={key: given})).metadata[key]
    assert (read, type(read)) == (value, type(value))


REFUSED = {
    "due_on": [
        "2031-3-9",
        "2031-03-09 noon",
        "",
        "2031-13-01",
        "2031-02-30",
        "2031-03-09T24:00:00Z",
        20310309,
    ],
    "weight": ["heavy", "NaN", "inf", "1e999", "1_000", "1,5", " 4", "٤", "", True, float("nan"), 2**63],
    "pinned": ["yes", "True", "1", 1],
    "carrier": [4, None, "a\x1b", "a\rb"],
}


@pytest.mark.parametrize(("key", "given"), [(key, given) for key in REFUSED for given in REFUSED[key]])
def test_a_malformed_value_is_refused(key, given):
    assert refusal(notebook.create, note(metadata={key: given}))["code"] == "INVALID_FIELD_VALUE"


def test_the_same_fields_govern_a_commands_metadata():
    fields = Fields({"tries": Field("number"), "tenant": Field(read_only=True)})
    assert fields.check({"tries": "3"}) == {"tries": 3}
    assert fields.check({}) == {}
    assert refusal(fields, {"tenant": "x"})["code"] == "READ_ONLY_FIELD"
    assert refusal(fields, {"tires": "3"})["details"] == {
        "key": "tires",
        "entity_type": "command",
        "declared": ["tenant", "tries"],
        "suggestion": "tries",
    }
