"""Whatever is accepted parses back the same: no text escapes the place it was sent to."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from onceward_contracts.problem import OncewardError
from tests.contracts.schema.notebook import link, note, notebook

HEADINGS = {"summary": "Summary", "origin": "Origin", "other": "Other", "next_steps": "What\u2019s next"}
STOCK_PARSER = MarkdownIt("commonmark")

# Random characters seldom spell Markdown, so lines are put together from its own pieces.
PREFIXES = ["", "", "", " ", "   ", "    ", "\t", "> ", "- ", "1. ", "> - ", "- " * 10, "\xa0", "\ufeff"]
CONTENTS = [
    *["", "text", "text", "C#", "x #", "\\", "\u2028", "\r", 'id: "x"', "- mentions: task/x"],
    *["#", "# Top", "## Origin", "## Extra", "## Extra\ntext", "### Deep", "## Relationships", "---", "==="],
    *["```", "````", "~~~", "```\n## Origin\n```", "[a]: b", '[a]: b "', '"', "[a"],
    *["<!--", "-->", "<pre>", "</pre>", "<div>", "<x>", "<?", "?>", "<![CDATA[", "<!A", ">"],
]
lines = st.sampled_from([prefix + content for prefix in PREFIXES for content in CONTENTS])
texts = st.builds(str.join, st.sampled_from(["\n", "\n\n", "\r\n"]), st.lists(lines, max_size=6))
words = lines | st.text(max_size=8)


def keep_if_accepted(payload, **members):
    """Offering one piece at a time keeps every example useful, however much of it is refused."""
    with suppress(OncewardError):
        notebook.create.check(payload | members)
        payload.update(members)


@settings(derandomize=True, database=None, deadline=None, max_examples=250)
@given(
    entity_id=words,
    title=words | texts,
    carrier=words | texts,
    weight=st.integers() | st.floats(),
    bodies=st.fixed_dictionaries(dict.fromkeys(HEADINGS, texts)),
    undeclared=st.dictionaries(words, texts, max_size=2),
)
def test_an_accepted_entity_parses_back_the_same(entity_id, title, carrier, weight, bodies, undeclared):
    payload = note(metadata={}, sections={})
    keep_if_accepted(payload, id=entity_id)
    keep_if_accepted(payload, title=title)
    for key, value in {"carrier": carrier, "weight": weight}.items():
        keep_if_accepted(payload, metadata=payload["metadata"] | {key: value})
    for key, body in (bodies | undeclared).items():
        keep_if_accepted(payload, sections=payload["sections"] | {key: body})
    entity = notebook.create.check(payload)
    end = {"type": "note", "id": entity.ref.id}
    entity = entity.related(notebook.relate.check(link("mentions") | {"source": end, "target": end}))

    markdown = notebook.render(entity)

    assert notebook.parse(markdown) == entity
    # A parser with none of our adjustments must see the same outline.
    assert outline(markdown.split("\n---\n", 1)[1]) == [("h1", entity.title), *expected_sections(entity)]


def expected_sections(entity):
    for key, heading in HEADINGS.items():
        if key in entity.sections:
            yield "h2", heading
            if key == "other":
                yield from outline(entity.sections[key])
    yield "h2", "Relationships"


def outline(markdown):
    tokens = STOCK_PARSER.parse(markdown)
    return [
        (token.tag, tokens[index + 1].content)
        for index, token in enumerate(tokens)
        if token.type == "heading_open" and token.tag in ("h1", "h2")
    ]
