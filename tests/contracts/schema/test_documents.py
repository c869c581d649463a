import re
from dataclasses import replace
from pathlib import Path

import pytest

from onceward_contracts.problem import OncewardError
from tests.contracts.schema.notebook import link, note, notebook, task

DOCUMENT = """\
---
type: "note"
id: "n1"
due_on: "2031-03-09"
weight: 4
---

# Depot visit

## Summary

All well.

## Relationships

- prompts: task/t1
"""


def test_an_entity_is_created_updated_related_and_rendered():
    entity = notebook.create.check(note(metadata={"weight": "4", "pinned": True}, sections={"summary": "?"}))
    change = note(metadata={"pinned": None, "due_on": "2031-03-09"}, sections={"summary": "All well."})
    relation = notebook.relate.check(link("prompts"))
    entity = entity.updated(notebook.update.check(change)).related(relation).related(relation)
    assert notebook.render(entity) == DOCUMENT
    assert notebook.parse(DOCUMENT) == entity


def test_a_change_checked_for_one_type_cannot_be_applied_to_another():
    with pytest.raises(ValueError, match="task/n1"):
        notebook.parse(DOCUMENT).updated(notebook.update.check(task(id="n1")))


def test_text_that_a_handler_put_in_is_checked_when_rendered():
    with pytest.raises(OncewardError, match="## Origin"):
        notebook.render(replace(notebook.parse(DOCUMENT), sections={"summary": "## Origin\nForged."}))


def test_a_copy_edited_on_windows_parses_and_its_new_heading_joins_the_catch_all():
    edited = "\ufeff" + (DOCUMENT + "\n## Weather\nRain.\n").replace("\n", "\r\n")
    assert notebook.parse(edited).sections == {"summary": "All well.", "other": "## Weather\nRain."}


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("---\ntype", "type", "front matter"),
        ('id: "n1"', "", "a type and an id"),
        ("weight: 4", "weight: four", "JSON value"),
        ("weight: 4", "weight: 4\nweight: 5", "twice"),
        ("weight: 4", 'weight: "four"', "takes a number"),
        ("# Depot visit", "", "level-1 heading"),
        ("# Depot visit", "# Depot visit\nStray.", "in no section"),
        ("All well.", "## Summary", "twice"),
        ("All well.", "```", "never closes"),
        ("All well.", "a\rb", "carriage return"),
        ("- prompts: task/t1", "prompts t1", "must have the form"),
        ("prompts:", "blocks:", "goes from 'task'"),
    ],
)
def test_a_damaged_document_is_refused_rather_than_misread(old, new, says):
    with pytest.raises(OncewardError, match=says):
        notebook.parse(DOCUMENT.replace(old, new))


def test_the_manuals_toml_declares_the_same_schema_as_its_python(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "schemas.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    file = tmp_path / "manual.toml"
    file.write_text(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[0], encoding="utf-8")
    from_toml = names["Schema"].from_toml(file)
    for operation in ("create", "update", "relate"):
        assert getattr(from_toml, operation).json_schema() == getattr(names["notebook"], operation).json_schema()
