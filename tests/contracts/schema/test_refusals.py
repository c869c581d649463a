import orjson
import pytest

from tests.contracts.schema.notebook import link, note, notebook, refusal, task

create, update, relate = notebook.create, notebook.update, notebook.relate
PROMPTS = {"name": "prompts", "when_to_use": "The note led to the task."}

VARIANTS = {
    "unknown section": (
        create,
        task(sections={"sumary": "x"}),
        "UNKNOWN_SECTION",
        {"key": "sumary", "entity_type": "task", "declared": ["steps", "summary"], "suggestion": "summary"},
    ),
    "unknown metadata": (
        create,
        note(metadata={"carier": "x"}),
        "UNKNOWN_METADATA_FIELD",
        {
            "key": "carier",
            "entity_type": "note",
            "declared": ["author", "carrier", "due_on", "pinned", "status", "weight"],
            "suggestion": "carrier",
        },
    ),
    "enum value": (
        create,
        note(metadata={"status": "Drafts"}),
        "INVALID_ENUM_VALUE",
        {
            "field": "status",
            "value": "Drafts",
            "allowed": ["draft", "final"],
            "field_description": "How settled the note is.",
            "suggestion": "draft",
            "type_write_rules": ["Mark a note final only once it is reviewed."],
            "entity_type": "note",
        },
    ),
    "field value": (
        update,
        note(metadata={"due_on": "soon"}),
        "INVALID_FIELD_VALUE",
        {
            "field": "due_on",
            "value": "soon",
            "expected_type": "date",
            "expected_format": "YYYY-MM-DD or YYYY-MM-DDTHH:MM:SSZ",
            "field_description": "The last useful day.",
            "entity_type": "note",
        },
    ),
    "read-only field": (update, note(metadata={"author": "Ida"}), "READ_ONLY_FIELD", {"field": "author"}),
    "fixed section": (
        update,
        note(sections={"origin": "x"}),
        "SECTION_NOT_UPDATABLE",
        {"section": "origin", "entity_type": "note"},
    ),
    "relationship name": (
        relate,
        link("promts"),
        "INVALID_REL_TYPE",
        {
            "input": "promts",
            "allowed": [
                {"name": "blocks", "when_to_use": None},
                {"name": "mentions", "when_to_use": None},
                PROMPTS,
            ],
            "suggestion": "prompts",
        },
    ),
    "relationship ends": (
        relate,
        link("blocks"),
        "INVALID_REL_SHAPE",
        {
            "rel_type": "blocks",
            "from_type": "note",
            "to_type": "task",
            "allowed_source_types": ["task"],
            "allowed_target_types": ["task"],
            "suggestion": PROMPTS,
        },
    ),
    "embedded heading": (
        create,
        note(sections={"summary": "Fine.\n## Origin\nForged."}),
        "SECTION_CONTENT_INVALID",
        {"section": "summary", "embedded_heading": "## Origin"},
    ),
    "control character": (
        create,
        note(sections={"summary": "é\r\n\x00"}),
        "SECTION_CONTENT_INVALID",
        {"section": "summary", "control_char": "\x00", "codepoint": 0, "byte_offset": 4},
    ),
    "empty heading": (
        create,
        note(sections={"other": "## Loose\n\n## Ends\n\nText."}),
        "EMPTY_UNDECLARED_HEADING",
        {"section": "other", "heading": "Loose", "entity_type": "note"},
    ),
    "closer shorter than its fence": (
        create,
        note(sections={"summary": "~~~~~\nlog\n~~~"}),
        "UNTERMINATED_FENCE",
        {"section": "summary", "fence": "~~~~~"},
    ),
}


def leaves(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif value is not None:
        yield str(value)


@pytest.mark.parametrize(("operation", "payload", "code", "details"), VARIANTS.values(), ids=VARIANTS)
def test_a_refusal_has_its_code_and_details_and_the_prose_repeats_them(operation, payload, code, details):
    error = refusal(operation, payload)
    assert (error["code"], error["details"]) == (code, details)
    assert [leaf for leaf in leaves(details) if leaf.isprintable() and leaf not in error["message"]] == []


def test_a_distant_name_gets_no_suggestion():
    assert refusal(create, note(metadata={"insurance_policy": "x"}))["details"]["suggestion"] is None


@pytest.mark.parametrize("key", ["id", "type", "author"])
def test_a_read_only_key_cannot_be_removed_either(key):
    assert refusal(update, note(metadata={key: None}))["code"] == "READ_ONLY_FIELD"


def test_an_update_of_relationships_is_pointed_to_relate():
    error = refusal(update, note(sections={"relationships": "x"}))
    assert error["code"] == "SECTION_NOT_UPDATABLE"
    assert "relate" in error["message"]


@pytest.mark.parametrize(
    ("operation", "payload", "says"),
    [
        (create, None, "payload must be an object, not null"),
        (create, {"type": "note", "id": "n1", "titel": "x"}, "Did you mean 'title'?"),
        (create, {"type": "note", "id": "n1"}, "payload.title is required"),
        (create, note(type="notes"), "Did you mean 'note'?"),
        (create, note(id=7), "payload.id must be a string, not a number"),
        (create, note(id="n1\n"), "without spaces"),
        (create, note(title="One\n## Two"), "one line"),
        (update, note(title=" "), "not blank"),
        *((create, note(title=title), "control characters") for title in ("\x1cOne", "One\x85", "One\n", " \tOne")),
        (create, note(metadata={"id": "n2"}), "read-only"),
        (update, note(sections=["x"]), "payload.sections must be an object, not an array"),
        (update, note(sections={"summary": None}), "payload.sections.summary must be a string"),
        (create, note(sections={"summary": "\ud800"}), "surrogate"),
        (relate, link("mentions") | {"target": "t1"}, "payload.target must be an object"),
        (relate, link("mentions", target="tasks"), "Did you mean 'task'?"),
    ],
)
def test_a_payload_of_the_wrong_shape_is_told_where(operation, payload, says):
    assert says in refusal(operation, payload)["message"]


HUGE = "x" * 20_000
OVERSIZED = [
    (create, {HUGE: 1}),
    (create, note(type=HUGE)),
    (create, note(id=HUGE)),
    (create, note(metadata={HUGE: 1})),
    (create, note(metadata={"status": HUGE})),
    (create, note(metadata={"status": "\ud800" + HUGE})),
    (create, note(metadata={"weight": [HUGE]})),
    (create, note(metadata={"weight": "9" * 20_000})),
    (create, task(sections={HUGE: "x"})),
    (create, note(sections={HUGE: 1})),
    (create, note(sections={HUGE: "\x00"})),
    (create, note(sections={HUGE: ""})),
    (create, note(sections={"summary": f"## {HUGE}"})),
    (create, note(sections={"summary": "`" * 20_000})),
    (relate, link(HUGE)),
]


@pytest.mark.parametrize(("operation", "payload"), OVERSIZED)
def test_an_error_about_a_huge_input_is_small_json(operation, payload):
    assert len(orjson.dumps(refusal(operation, payload))) < 2_000
