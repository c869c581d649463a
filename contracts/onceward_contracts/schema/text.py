"""The characters that names, ids, titles and bodies may hold."""

import re

# These patterns are also published in JSON Schema, so they keep to what ECMA 262 and Python share.
KEY = re.compile(r"[a-z][a-z0-9_]{0,63}")
RELATIONSHIP_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
ENTITY_ID = re.compile(r"[^\s\x00-\x1f\x7f-\x9f]{1,256}")

KEY_RULE = "a lower-case letter, then at most 63 lower-case letters, digits or '_'"
RELATIONSHIP_NAME_RULE = "a letter, then at most 63 letters, digits, '_' or '-'"

# All of C0, DEL and C1 but tab, LF, and the CR of a CRLF.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")
SURROGATE = re.compile(r"[\ud800-\udfff]")


def is_one_line(text: str) -> bool:
    """Whether `text` can stand as a title or heading."""
    return bool(text.strip()) and "\n" not in text and not CONTROL_CHARACTER.search(text)


def trim_body(text: str) -> str:
    """Drop the blank space around a body, but not its first line's indent, which can make it code."""
    leading = len(text) - len(text.lstrip(" \t\n"))
    return text[text.rfind("\n", 0, leading) + 1 :].rstrip(" \t\n")
