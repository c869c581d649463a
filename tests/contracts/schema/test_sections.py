import pytest

from tests.contracts.schema.notebook import note, notebook, refusal


def body_refusal(body, section="summary"):
    return refusal(notebook.create, note(sections={section: body}))


@pytest.mark.parametrize(
    "body",
    [
        "",
        "### Deeper",
        "##not a heading",
        "```\n## in code\n```",
        "    ## indented code",
        "Above\n\n---\n\nBelow",
        "<!--\n## in a comment\n-->",
        "<div>",
        "- ```\n  closed by the end of its list",
        "> ```\n> closed by the end of its quote",
        "- " * 8 + "deep",
        "> " * 8 + "deep\n" + "lazy\n" * 50 + "end",
        "> quote\n\n" * 200 + "end",
        "> " + "[a]: b\n> " * 50 + "end",
    ],
)
def test_harmless_markdown_is_kept_as_sent(body):
    assert notebook.create.check(note(sections={"summary": body})).sections == {"summary": body}


def test_windows_line_ends_and_surrounding_blank_lines_are_normalised():
    change = notebook.update.check(note(sections={"summary": " \r\n    code\r\n\r\n```\r\nx\r\n```\r\n"}))
    assert change.sections == {"summary": "    code\n\n```\nx\n```"}


@pytest.mark.parametrize(
    ("body", "heading"),
    [
        ("   ##\tIndented ##", "## Indented"),
        ("##", "##"),
        ("Underlined\n---", "## Underlined"),
        ("Underlined\r\n=", "# Underlined"),
        ("# A second title", "# A second title"),
        ("> ## Quoted", "## Quoted"),
        ("1. ## Listed", "## Listed"),
        ("- ```\n## After the list ended the fence", "## After the list ended the fence"),
    ],
)
def test_every_spelling_of_a_high_heading_is_refused(body, heading):
    assert body_refusal(body)["details"]["embedded_heading"] == heading


@pytest.mark.parametrize(
    ("body", "opener"),
    [
        ("```py\nx\n~~~", "```"),
        ("- ```\n  x\n```", "```"),
        ("  <!-- draft", "<!--"),
        ("<script>", "<script"),
        ("<?php", "<?"),
        ("<![CDATA[", "<![CDATA["),
        ("<!DOCTYPE", "<!DOCTYPE"),
    ],
)
def test_a_block_that_would_swallow_later_sections_is_refused(body, opener):
    error = body_refusal(body)
    assert (error["code"], error["details"]["fence"]) == ("UNTERMINATED_FENCE", opener)


@pytest.mark.parametrize("character", ["\r", "\x0b", "\x7f", "\x85"])
def test_control_characters_include_a_lone_carriage_return(character):
    assert body_refusal(f"a{character}## b")["details"]["codepoint"] == ord(character)


def test_control_characters_are_reported_before_fences_and_fences_before_headings():
    assert "control_char" in body_refusal("## a\n```\n\x00")["details"]
    assert "fence" in body_refusal("## a\n```")["details"]


@pytest.mark.parametrize("body", ["- " * 12 + "x", ">" * 25 + " ## x", "> ### h\nx\n" * 100])
def test_text_that_would_blind_or_stall_the_parser_is_refused(body):
    error = body_refusal(body)
    assert error["code"] == "SECTION_CONTENT_INVALID"
    assert error["details"]["reason"] in error["message"]


def test_a_catch_all_holds_undeclared_headings_that_have_bodies():
    body = "## Weather\nRain.\n\nRoads\n-----\nSlow."
    assert notebook.create.check(note(sections={"other": body})).sections == {"other": body}


@pytest.mark.parametrize("heading", ["## summary", "## Other", "## Relationships", "# Top", "> ## Aside"])
def test_a_catch_all_cannot_forge_another_part_of_the_document(heading):
    assert "embedded_heading" in body_refusal(f"{heading}\n\nText.", "other")["details"]


def test_create_moves_an_undeclared_section_into_the_catch_all_and_warns():
    entity = notebook.create.check(note(sections={"sumary": "Typo.", "other": "First."}))
    assert entity.sections == {"other": "First.\n\n## sumary\n\nTypo."}
    assert [warning["details"]["suggestion"] for warning in entity.warnings] == ["summary"]


@pytest.mark.parametrize("key", ["Summary", "relationships", "a\n## Origin", ""])
def test_a_key_that_cannot_be_its_own_heading_is_not_absorbed(key):
    assert body_refusal("Text.", key)["code"] == "UNKNOWN_SECTION"


def test_update_absorbs_nothing():
    assert refusal(notebook.update, note(sections={"weather": "Rain."}))["code"] == "UNKNOWN_SECTION"
