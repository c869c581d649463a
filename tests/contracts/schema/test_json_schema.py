import pytest
from jsonschema import Draft202012Validator

from onceward_contracts.problem import OncewardError
from onceward_contracts.schema import EntityType, Field, Fields, Relationship, Schema
from tests.contracts.schema.notebook import link, note, notebook, task

TYPES = {"note": EntityType(), "task": EntityType()}
BLOCKS = {"blocks": Relationship(source_types=["task"])}
WRITES = [
    note(),
    {"type": "note", "id": "n1"},
    note(id="a b"),
    note(type="memo"),
    note(colour="red"),
    note(metadata={"weight": 4, "pinned": "true", "due_on": "2031-03-09", "status": "final"}),
    *(note(metadata={key: "?"}) for key in ["weight", "pinned", "due_on", "status", "author", "id"]),
    note(metadata={"weight": None}),
    *(make(sections={key: "x"}) for make in (note, task) for key in ["summary", "origin", "weather"]),
]
LINKS = [link("prompts"), link("blocks"), link("blocks", "task"), link("likes"), link("a b"), {}]


def accepts(operation, payload):
    try:
        operation.check(payload)
    except OncewardError:
        return False
    return True


@pytest.mark.parametrize(
    ("operation", "payloads"),
    [
        (notebook.create, WRITES),
        (notebook.update, WRITES),
        (notebook.relate, LINKS),
        (Schema(TYPES).relate, LINKS),
        (Schema(TYPES, relationships=BLOCKS, relationship_mode="open").relate, LINKS),
        (Fields({"n": Field("number"), "r": Field(read_only=True)}), [{}, {"n": "4"}, {"n": "x"}, {"r": ""}]),
    ],
)
def test_the_published_schema_agrees_with_the_check(operation, payloads):
    Draft202012Validator.check_schema(operation.json_schema())
    validator = Draft202012Validator(operation.json_schema())
    assert [each for each in payloads if validator.is_valid(each) != accepts(operation, each)] == []
