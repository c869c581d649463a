import subprocess
import sys

import pytest

from onceward_contracts.schema import EntityType, Field, Fields, Relationship, Schema, Section
from onceward_contracts.schema.errors import InvalidSchemaError
from tests.contracts.schema.notebook import NOTEBOOK_FILE, link, notebook, refusal


@pytest.mark.parametrize(
    ("toml", "says"),
    [
        ("", "at least one entity type"),
        ("[types.a\n", "line 1"),
        ("[type.a]", "Did you mean 'types'?"),
        ("[[types]]", "types must be a table"),
        ("[types.Note]", "lower-case"),
        ("[types.a]\nwrite_rules = 'one'", "types.a.write_rules must be a list of strings"),
        ("[types.a.sections]\nb = {updateable = false}", "Did you mean 'updatable'?"),
        ("[types.a.sections]\nb = {updatable = 'no'}", "types.a.sections.b.updatable must be true or false"),
        ("[types.a.sections]\nb = {}\nc = {heading = 'b'}", "shares the heading 'b' with section 'b'"),
        ('[types.a.sections]\nb = {heading = "x\\ny"}', "one line"),
        ("[types.a.sections]\nb = {catch_all = true}\nc = {catch_all = true}", "'b' is one"),
        ("[types.a.sections.relationships]", "reserved"),
        ("[types.a.metadata.id]", "reserved"),
        ("[types.a.metadata]\nb = 'date'", "must be a table"),
        ("[types.a.metadata]\nb = {type = 'Date'}", "Did you mean 'date'?"),
        ("[types.a.metadata]\nb = {type = 'enum'}", "needs a list of values"),
        ("[types.a.metadata]\nb = {values = ['x']}", "must be 'enum'"),
        ("[types.a.metadata]\nb = {type = 'enum', values = ['x', 'x']}", "twice"),
        ("[types.note]\n[relationships.r]\ntarget_types = ['notes']", "Did you mean 'note'?"),
        ("relationship_mode = 'opne'\n[types.a]", "Did you mean 'open'?"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, toml, says):
    file = tmp_path / "bad.toml"
    file.write_text(toml)
    with pytest.raises(InvalidSchemaError, match=r"bad\.toml") as caught:
        Schema.from_toml(file)
    assert says in str(caught.value)


def test_python_declarations_meet_the_same_rules():
    with pytest.raises(InvalidSchemaError, match=r"types\.a\.sections\.b must be Section"):
        Schema({"a": EntityType(sections={"b": Section})})
    with pytest.raises(InvalidSchemaError, match="list of strings"):
        Fields({"size": Field("enum", values="SML")})


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    file = tmp_path / "windows.toml"
    text = NOTEBOOK_FILE.read_text(encoding="utf-8")
    file.write_text(f"\n\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert Schema.from_toml(file).create.json_schema() == notebook.create.json_schema()
    file.write_text(text, encoding="utf-16")
    with pytest.raises(InvalidSchemaError, match="UTF-8"):
        Schema.from_toml(file)


def test_an_open_schema_warns_of_an_unknown_name_and_still_checks_known_ones():
    schema = Schema(
        {"note": EntityType(), "task": EntityType()},
        relationships={"blocks": Relationship(source_types=["task"])},
        relationship_mode="open",
    )
    [warning] = schema.relate.check(link("block")).warnings
    assert (warning["code"], warning["details"]["suggestion"]) == ("INVALID_REL_TYPE", "blocks")
    assert schema.relate.check(link("blocks", source="task")).warnings == ()
    assert refusal(schema.relate, link("blocks"))["details"]["suggestion"] is None
    assert refusal(schema.relate, link("a\n## b"))["code"] == "INVALID_ENTITY_PAYLOAD"


def test_an_app_without_schemas_does_not_load_the_markdown_parser():
    script = "import sys, onceward_contracts; sys.exit('markdown_it' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
