"""An entity as Markdown: front matter, a title, the sections, then the relationships.

This module knows the layout. `Schema` checks what goes in and what comes out.
"""

import json
import re
from collections import defaultdict
from typing import Any

from ..problem import quote
from .catalog import Catalog
from .declarations import IDENTITY_FIELDS, RELATIONSHIPS_SECTION, heading_of
from .entities import Entity, Ref, Relation
from .errors import InvalidDocumentError
from .outline import LeftOpen, TooIntricate, heading_line, headings
from .sections import SectionSet
from .text import trim_body
from .values import to_json

_RELATION_LINE = re.compile(r"- ([^\s:]+): ([^\s/]+)/(\S+)")


def write_document(catalog: Catalog, entity: Entity) -> str:
    rules = catalog[entity.ref.type]
    front = {"type": entity.ref.type, "id": entity.ref.id} | {
        key: to_json(entity.metadata[key]) for key in rules.fields.declared if key in entity.metadata
    }
    # As JSON, a value stays on its own line whatever it holds.
    front_lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in front.items()]
    blocks = ["\n".join(["---", *front_lines, "---"]), heading_line(1, entity.title)]
    for key, section in rules.sections.declared.items():
        if key in entity.sections:
            blocks += [heading_line(2, heading_of(key, section)), entity.sections[key]]
    if entity.relations:
        links = "\n".join(f"- {relation.name}: {relation.target}" for relation in entity.relations)
        blocks += [heading_line(2, RELATIONSHIPS_SECTION.capitalize()), links]
    return "\n\n".join(filter(None, blocks)) + "\n"


def read_document(catalog: Catalog, markdown: str) -> tuple[dict[str, Any], list[Relation]]:
    """The create payload that `markdown` spells, and its relations, both unchecked."""
    text = trim_body(markdown.removeprefix("\ufeff").replace("\r\n", "\n"))
    if "\r" in text:
        raise InvalidDocumentError("it holds a carriage return that is not part of a CRLF.")
    front, closed, rest = text.partition("\n---\n")
    if not front.startswith("---\n") or not closed:
        raise InvalidDocumentError("it must start with front matter between '---' lines, then a title.")
    metadata = _read_front_matter(front.removeprefix("---\n"))
    if not all(isinstance(metadata.get(key), str) for key in IDENTITY_FIELDS):
        raise InvalidDocumentError("its front matter must give a type and an id, as strings.")
    ref = Ref(metadata.pop("type"), metadata.pop("id"))
    title, sections = _read_sections(catalog[ref.type].sections, trim_body(rest))
    links = sections.pop(RELATIONSHIPS_SECTION, "").split("\n")
    payload = {"type": ref.type, "id": ref.id, "title": title, "metadata": metadata, "sections": sections}
    return payload, [_read_relation(ref, line) for line in links if line.strip()]


def _read_front_matter(front: str) -> dict[str, Any]:
    values = {}
    for line in filter(str.strip, front.split("\n")):
        key, _, value = line.partition(":")
        if key in values:
            raise InvalidDocumentError(f"its front matter gives {quote(key)} twice.")
        try:
            values[key] = json.loads(value)
        except (ValueError, RecursionError):
            raise InvalidDocumentError(f"{quote(line)} must be a key, a colon and a JSON value.") from None
    return values


def _read_sections(known: SectionSet, text: str) -> tuple[str, dict[str, str]]:
    try:
        found = [heading for heading in headings(text) if not heading.nested]
    except LeftOpen as opener:
        raise InvalidDocumentError(f"it opens {quote(str(opener))} and never closes it.") from None
    except TooIntricate as reason:
        raise InvalidDocumentError(str(reason)) from None
    lines = text.split("\n")
    if not found or found[0].lines.start > 0 or [each for each in found if each.level == 1] != found[:1]:
        raise InvalidDocumentError("it must have one level-1 heading, right after the front matter.")
    title, *others = found
    starts = [*(heading.lines.start for heading in others), len(lines)]
    if preamble := trim_body("\n".join(lines[title.lines.stop : starts[0]])):
        raise InvalidDocumentError(f"{quote(preamble)} follows the title and is in no section.")

    section_lines: defaultdict[str, list[str]] = defaultdict(list)
    seen = set()
    for heading, end in zip(others, starts[1:], strict=True):
        if key := known.key_under(heading.text):
            if key in seen:
                raise InvalidDocumentError(f"it has the heading {quote(heading.text)} twice.")
            seen.add(key)
            section_lines[key] += lines[heading.lines.stop : end]
        elif known.catch_all:
            section_lines[known.catch_all] += lines[heading.lines.start : end]
        else:
            raise known.unknown(heading.text)
    return title.text, {key: "\n".join(body) for key, body in section_lines.items()}


def _read_relation(source: Ref, line: str) -> Relation:
    link = _RELATION_LINE.fullmatch(line.strip())
    if not link:
        raise InvalidDocumentError(f"{quote(line)} must have the form '- relationship: type/id'.")
    return Relation(link[1], source, Ref(link[2], link[3]))
