"""docs/errors.md lists every code that the source can give, and no other."""

import ast
import re

from tests.rig import ROOT

CODE = re.compile(r"[A-Z][A-Z_0-9]+")


def codes_in(node):
    """As a class's `code`, a `code=` argument, a "code" member, or the first argument of `Refuse`."""
    match node:
        case ast.Assign(targets=[ast.Name("code")], value=value) | ast.AnnAssign(target=ast.Name("code"), value=value):
            return [value]
        case ast.keyword("code", value) | ast.Call(func=ast.Name("Refuse"), args=[value, *_]):
            return [value]
        case ast.Dict(keys, values):
            return [value for key, value in zip(keys, values, strict=True) if getattr(key, "value", None) == "code"]
    return []


def test_the_list_is_whole():
    in_source = {
        found.value
        for package in ("contracts", "journal", "worker")
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        for found in codes_in(node)
        if isinstance(found, ast.Constant) and CODE.fullmatch(str(found.value))
    }
    first_cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs" / "errors.md").read_text("utf-8"), re.MULTILINE)
    listed = set(re.findall(f"`({CODE.pattern})`", " ".join(first_cells)))
    assert {"unlisted": in_source - listed, "gone": listed - in_source} == {"unlisted": set(), "gone": set()}
