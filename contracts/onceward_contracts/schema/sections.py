"""The sections of one entity type, and the rules that keep each body inside its own."""

from collections.abc import Mapping

from ..problem import clip, suggest
from .declarations import RELATIONSHIPS_SECTION, Section, fold_heading, heading_of
from .errors import (
    ControlCharacterError,
    EmbeddedHeadingError,
    EmptyUndeclaredHeadingError,
    SectionTooIntricateError,
    UnknownSectionError,
    UnterminatedFenceError,
)
from .outline import LeftOpen, TooIntricate, bodies_under, heading_line, headings
from .shape import read_string
from .text import CONTROL_CHARACTER, is_one_line, trim_body


class SectionSet:
    def __init__(self, entity_type: str, declared: Mapping[str, Section]) -> None:
        self.entity_type = entity_type
        self.declared = dict(declared)
        self.catch_all = next((key for key, section in declared.items() if section.catch_all), None)
        self._keys_by_heading = {fold_heading(heading_of(key, declared[key])): key for key in declared}
        self._keys_by_heading[RELATIONSHIPS_SECTION] = RELATIONSHIPS_SECTION

    def key_under(self, heading: str) -> str | None:
        """The section that `heading` starts, if the type knows it."""
        return self._keys_by_heading.get(fold_heading(heading))

    def unknown(self, key: str) -> UnknownSectionError:
        headed = self.key_under(key)
        suggestion = headed if headed in self.declared else suggest(key, self.declared)
        return UnknownSectionError(clip(key), self.entity_type, sorted(self.declared), suggestion)

    def read(self, key: str, given: object) -> str:
        """The normalised body of a declared section."""
        if key not in self.declared:
            raise self.unknown(key)
        return self._read_body(key, given)

    def read_absorbing(self, given: Mapping[str, object]) -> dict[str, str]:
        """Read every section, moving undeclared ones into the catch-all under their own headings."""
        bodies = {key: self._read_body(key, body) for key, body in given.items() if key in self.declared}
        undeclared = [key for key in given if key not in self.declared]
        if not undeclared:
            return bodies
        if self.catch_all is None:
            raise self.unknown(undeclared[0])
        pieces = [bodies.get(self.catch_all, "")]
        for key in undeclared:
            if not is_one_line(key) or self.key_under(key):
                raise self.unknown(key)
            pieces += [heading_line(2, key.strip()), self._read_body(key, given[key])]
        return bodies | {self.catch_all: self._read_body(self.catch_all, "\n\n".join(pieces))}

    def _read_body(self, key: str, given: object) -> str:
        section = clip(key)
        text = read_string(f"payload.sections.{section}", given)
        if control := CONTROL_CHARACTER.search(text):
            byte_offset = len(text[: control.start()].encode())
            raise ControlCharacterError(section, control.group(), ord(control.group()), byte_offset)
        body = trim_body(text.replace("\r\n", "\n"))
        try:
            found = headings(body)
        except LeftOpen as opener:
            raise UnterminatedFenceError(section, clip(str(opener))) from None
        except TooIntricate as reason:
            raise SectionTooIntricateError(section, str(reason)) from None
        for heading in found:
            if key != self.catch_all or heading.level == 1 or heading.nested or self.key_under(heading.text):
                raise EmbeddedHeadingError(section, clip(str(heading)))
        for heading, under in bodies_under(body.split("\n"), found):
            if not under:
                raise EmptyUndeclaredHeadingError(section, clip(heading.text), self.entity_type)
        return body
