"""The notebook example, on real Kafka and PostgreSQL."""

from examples import notebook
from tests.api.wire import answers_to, renamed

NOTE = {"type": "note", "id": "n1"}
TASK = {"type": "task", "id": "t1"}


def sections(**bodies):
    return NOTE | {"sections": bodies}


def relation(name, source, target):
    return {"relationship": name, "source": source, "target": target}


def commands(steps):
    return [
        {"session_id": "book", "command_id": f"c{number}", "command_kind": kind, "payload": payload, **dict(*more)}
        for number, (kind, payload, *more) in enumerate(steps)
    ]


FIRST = [
    ("add", NOTE | {"title": "Depot visit", "metadata": {"author": "agent"}, "sections": {"weather": "Wet.\r\nCold."}}),
    ("add", TASK | {"title": "Fix the roof"}, {"metadata": {"via": "agent"}}),
]

# Each variant: its code, a kind and payload that raise it, some of its details, and the payload as they mend it.
VARIANTS = [
    (
        "UNKNOWN_SECTION",
        ("edit", sections(sumary="All well.")),
        {"key": "sumary", "declared": ["origin", "other", "summary"]},
        lambda details: sections(**{details["suggestion"]: "All well."}),
    ),
    (
        "UNKNOWN_METADATA_FIELD",
        ("edit", TASK | {"metadata": {"hour": 2}}),
        {"key": "hour", "entity_type": "task"},
        lambda details: TASK | {"metadata": {details["suggestion"]: 2}},
    ),
    (
        "INVALID_ENUM_VALUE",
        ("edit", NOTE | {"metadata": {"status": "finl"}}),
        {"allowed": ["draft", "final"], "type_write_rules": ["Mark a note final only once it is reviewed."]},
        lambda details: NOTE | {"metadata": {details["field"]: details["suggestion"]}},
    ),
    (
        "INVALID_FIELD_VALUE",
        ("edit", TASK | {"metadata": {"due_on": "next week"}}),
        {"value": "next week", "expected_type": "date"},
        lambda details: TASK | {"metadata": {details["field"]: "2031-03-09"}},
    ),
    ("READ_ONLY_FIELD", ("edit", NOTE | {"metadata": {"author": "me"}}), {"field": "author"}, lambda _: NOTE),
    ("SECTION_NOT_UPDATABLE", ("edit", sections(origin="Hearsay.")), {"section": "origin"}, lambda _: NOTE),
    (
        "INVALID_REL_TYPE",
        ("link", relation("mention", TASK, NOTE)),
        {"input": "mention"},
        lambda details: relation(details["suggestion"], TASK, NOTE),
    ),
    (
        "INVALID_REL_SHAPE",
        ("link", relation("blocks", NOTE, TASK)),
        {"from_type": "note", "allowed_source_types": ["task"]},
        lambda details: relation(details["suggestion"]["name"], NOTE, TASK),
    ),
    (
        "SECTION_CONTENT_INVALID",
        ("edit", sections(summary="## Origin\nForged.")),
        {"section": "summary", "embedded_heading": "## Origin"},
        lambda details: sections(summary=f"#{details['embedded_heading']}\nForged."),
    ),
    (
        "SECTION_CONTENT_INVALID",
        ("edit", sections(summary="é\0")),
        {"codepoint": 0, "byte_offset": 2},
        lambda details: sections(summary="é\0".replace(details["control_char"], "")),
    ),
    (
        "EMPTY_UNDECLARED_HEADING",
        ("edit", sections(other="## Weather")),
        {"section": "other", "heading": "Weather"},
        lambda details: sections(other=f"## {details['heading']}\n\nDry."),
    ),
    (
        "UNTERMINATED_FENCE",
        ("edit", sections(summary="```\nls")),
        {"section": "summary"},
        lambda details: sections(summary=f"```\nls\n{details['fence']}"),
    ),
]

DOCUMENT = """\
---
type: "note"
id: "n1"
status: "final"
author: "agent"
---

# Depot visit

## Summary

```
ls
```

## Other

## Weather

Dry.

## Relationships

- prompts: task/t1
"""


async def test_each_of_the_twelve_variants_is_rejected_and_then_mended(rig):
    async with rig.worker(renamed(notebook.app, rig.name), partitions=1):
        added, _, *rejections = await answers_to(rig, commands([*FIRST, *(step for _, step, _, _ in VARIANTS)]))
        mended = []
        for answer, (code, (kind, _), facts, mend) in zip(rejections, VARIANTS, strict=True):
            details = answer["error"]["details"]
            assert (answer["type"], answer["error"]["code"]) == ("rejected", code)
            assert {name: details[name] for name in facts} == facts
            mended.append((kind, mend(details)))
        # A rejection does not use up its command's id.
        *answers, read = await answers_to(rig, commands([*FIRST, *mended, ("read", NOTE)]))
    assert [(each["outcome"], each["duplicate"]) for each in answers[2:]] == [("succeeded", False)] * 12
    assert read["result"] == {"markdown": DOCUMENT}
    assert "## Other\n\n## weather\n\nWet.\nCold.\n" in added["result"]["markdown"]
    assert [warning["code"] for warning in added["result"]["warnings"]] == ["UNKNOWN_SECTION"]


async def test_what_only_the_handlers_can_judge(rig):
    steps = [
        *FIRST,
        FIRST[0],
        ("edit", {"type": "note", "id": "n2", "title": "New"}),
        ("link", relation("prompts", NOTE, {"type": "task", "id": "gone"})),
        ("edit", TASK | {"title": "Fix the roof"}),
        ("edit", TASK, {"metadata": {"via": "agnet"}}),
    ]
    async with rig.worker(renamed(notebook.app, rig.name), partitions=1):
        _, _, twice, missing, dangling, same, misrouted = await answers_to(rig, commands(steps))
    assert (twice["error"]["code"], twice["outcome"]) == ("ALREADY_EXISTS", "not_executed")
    assert missing["error"]["details"] == {"suggestion": "note/n1"}
    assert dangling["error"]["code"] == "NO_SUCH_ENTITY"
    assert same["disposition_kind"] == "no_op"
    assert (misrouted["type"], misrouted["error"]["details"]["suggestion"]) == ("rejected", "agent")
    assert [event["data"] for event in await rig.read("events", at_least=2)] == [
        {"entity": "note/n1", "via": None},
        {"entity": "task/t1", "via": "agent"},
    ]
