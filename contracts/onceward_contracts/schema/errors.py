"""What a schema refuses. Whoever raises one of these clips the sender's text first."""

from dataclasses import dataclass

from ..problem import OncewardError, choices, quote


@dataclass(frozen=True)
class RelationshipHint:
    name: str
    when_to_use: str | None

    def __str__(self) -> str:
        return quote(self.name) + (f" ({self.when_to_use})" if self.when_to_use else "")


def _about(description: str | None) -> str:
    return f" About this field: {description.rstrip('.')}." if description else ""


@dataclass(eq=False)
class InvalidSchemaError(OncewardError):
    """The declaration itself is wrong. Raised at start-up, never for a command."""

    code = "INVALID_SCHEMA"
    path: str
    reason: str
    file: str | None = None

    def prose(self) -> str:
        origin = f" in {self.file}" if self.file else ""
        return f"The schema{origin} is invalid: {self.path or 'it'} {self.reason}"


@dataclass(eq=False)
class InvalidDocumentError(OncewardError):
    """Markdown that `Schema.parse` cannot read as an entity."""

    code = "INVALID_DOCUMENT"
    reason: str

    def prose(self) -> str:
        return f"The document cannot be read as an entity: {self.reason}"


class SchemaValidationError(OncewardError):
    """The base of every error with which a schema refuses a command."""


@dataclass(eq=False)
class InvalidShapeError(SchemaValidationError):
    """A member of the payload is missing, unknown or of the wrong sort."""

    code = "INVALID_ENTITY_PAYLOAD"
    path: str
    reason: str
    allowed: list[str] | None = None
    suggestion: str | None = None

    def prose(self) -> str:
        ending = "" if self.allowed is None else f" {choices(self.allowed, self.suggestion)}"
        return f"{self.path} {self.reason}.{ending}"


@dataclass(eq=False)
class UnknownEntityTypeError(SchemaValidationError):
    code = "UNKNOWN_ENTITY_TYPE"
    entity_type: str
    declared: list[str]
    suggestion: str | None

    def prose(self) -> str:
        return f"There is no entity type {quote(self.entity_type)}. {choices(self.declared, self.suggestion)}"


@dataclass(eq=False)
class UnknownSectionError(SchemaValidationError):
    code = "UNKNOWN_SECTION"
    key: str
    entity_type: str
    declared: list[str]
    suggestion: str | None

    def prose(self) -> str:
        return (
            f"Type {quote(self.entity_type)} has no section {quote(self.key)}. "
            f"{choices(self.declared, self.suggestion)}"
        )


@dataclass(eq=False)
class UnknownMetadataError(SchemaValidationError):
    code = "UNKNOWN_METADATA_FIELD"
    key: str
    entity_type: str
    declared: list[str]
    suggestion: str | None

    def prose(self) -> str:
        return (
            f"The metadata of {quote(self.entity_type)} has no field {quote(self.key)}. "
            f"{choices(self.declared, self.suggestion)}"
        )


@dataclass(eq=False)
class InvalidEnumValueError(SchemaValidationError):
    code = "INVALID_ENUM_VALUE"
    field: str
    value: str
    allowed: list[str]
    field_description: str | None
    suggestion: str | None
    type_write_rules: list[str]
    entity_type: str

    def prose(self) -> str:
        rules = "".join(f" Rule: {rule.rstrip('.')}." for rule in self.type_write_rules)
        return (
            f"Field {quote(self.field)} of {quote(self.entity_type)} cannot be {quote(self.value)}. "
            f"{choices(self.allowed, self.suggestion)}{_about(self.field_description)}{rules}"
        )


@dataclass(eq=False)
class InvalidFieldValueError(SchemaValidationError):
    code = "INVALID_FIELD_VALUE"
    field: str
    value: str
    expected_type: str
    expected_format: str | None
    field_description: str | None
    entity_type: str

    def prose(self) -> str:
        form = f" Expected: {self.expected_format}." if self.expected_format else ""
        return (
            f"Field {quote(self.field)} of {quote(self.entity_type)} takes a {self.expected_type} value, "
            f"and {quote(self.value)} is not one.{form}{_about(self.field_description)}"
        )


@dataclass(eq=False)
class ReadOnlyFieldError(SchemaValidationError):
    code = "READ_ONLY_FIELD"
    field: str

    def prose(self) -> str:
        return f"Field {quote(self.field)} is read-only. Leave it out of the metadata."


@dataclass(eq=False)
class SectionNotUpdatableError(SchemaValidationError):
    code = "SECTION_NOT_UPDATABLE"
    section: str
    entity_type: str

    def prose(self) -> str:
        remedy = "Send a relate command instead." if self.section == "relationships" else "Leave it out."
        return f"An update cannot change section {quote(self.section)} of {quote(self.entity_type)}. {remedy}"


@dataclass(eq=False)
class InvalidRelationshipTypeError(SchemaValidationError):
    code = "INVALID_REL_TYPE"
    input: str
    allowed: list[RelationshipHint]
    suggestion: str | None

    def prose(self) -> str:
        hint = f"Did you mean {quote(self.suggestion)}? " if self.suggestion else ""
        declared = ", ".join(map(str, self.allowed)) or "none"
        return f"Relationship {quote(self.input)} is not declared. {hint}Declared: {declared}."


@dataclass(eq=False)
class InvalidRelationshipShapeError(SchemaValidationError):
    code = "INVALID_REL_SHAPE"
    rel_type: str
    from_type: str
    to_type: str
    allowed_source_types: list[str]
    allowed_target_types: list[str]
    suggestion: RelationshipHint | None

    def prose(self) -> str:
        sources = " or ".join(map(quote, self.allowed_source_types)) or "any type"
        targets = " or ".join(map(quote, self.allowed_target_types)) or "any type"
        hint = f" This pair can use {self.suggestion}." if self.suggestion else ""
        return (
            f"Relationship {quote(self.rel_type)} goes from {sources} to {targets}, "
            f"not from {quote(self.from_type)} to {quote(self.to_type)}.{hint}"
        )


@dataclass(eq=False)
class EmbeddedHeadingError(SchemaValidationError):
    code = "SECTION_CONTENT_INVALID"
    section: str
    embedded_heading: str

    def prose(self) -> str:
        return (
            f"Section {quote(self.section)} holds the heading {quote(self.embedded_heading)}. "
            "Levels 1 and 2 are kept for the title and the sections: use '###' or deeper, or a code fence. "
            "A line of '-' or '=' right under text is a heading too, unless a blank line comes between."
        )


@dataclass(eq=False)
class ControlCharacterError(SchemaValidationError):
    code = "SECTION_CONTENT_INVALID"
    section: str
    control_char: str
    codepoint: int
    byte_offset: int

    def prose(self) -> str:
        return (
            f"Section {quote(self.section)} holds the control character U+{self.codepoint:04X} at byte "
            f"{self.byte_offset} of its UTF-8. Remove it: only tabs and line ends (LF or CRLF) are allowed."
        )


@dataclass(eq=False)
class SectionTooIntricateError(SchemaValidationError):
    code = "SECTION_CONTENT_INVALID"
    section: str
    reason: str

    def prose(self) -> str:
        return f"Section {quote(self.section)} is too intricate to check: {self.reason}"


@dataclass(eq=False)
class EmptyUndeclaredHeadingError(SchemaValidationError):
    code = "EMPTY_UNDECLARED_HEADING"
    section: str
    heading: str
    entity_type: str

    def prose(self) -> str:
        return (
            f"Section {quote(self.section)} would hold the heading {quote(self.heading)} with nothing "
            f"under it, and {quote(self.entity_type)} does not declare it. Give it a body or remove it."
        )


@dataclass(eq=False)
class UnterminatedFenceError(SchemaValidationError):
    """A code fence, or an HTML block of a sort that outlasts blank lines, is never closed."""

    code = "UNTERMINATED_FENCE"
    section: str
    fence: str

    def prose(self) -> str:
        remedy = (
            "Close the HTML, or put it in a code fence."
            if self.fence.startswith("<")
            else "Close it with a line of the same character, at least as long."
        )
        return (
            f"Section {quote(self.section)} opens {quote(self.fence)} and never closes it, "
            f"which would hide the sections that follow. {remedy}"
        )
