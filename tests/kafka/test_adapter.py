"""The private names of aiokafka that we use: where they are, and that each is checked."""

import ast

import pytest
from aiokafka.consumer import fetcher

from onceward.errors import SetupError
from onceward.kafka.adapter import check
from tests.rig import ROOT

KAFKA = ROOT / "worker/onceward/kafka"


def foreign_private_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            names = [node.attr]
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names]
        else:
            continue
        yield from (name for name in names if name.startswith("_") and not name.endswith("__"))


def test_only_the_adapter_uses_private_names_and_it_checks_each():
    checked = {name for path, names in check.PRIVATE_NAMES.items() for name in (path.split(":")[1], *names.split())}
    for path in KAFKA.rglob("*.py"):
        allowed = checked if path.parent.name == "adapter" else set()
        assert set(foreign_private_names(path)) <= allowed, path


def test_a_missing_method_attribute_or_class_is_named(monkeypatch):
    monkeypatch.delattr(fetcher.Fetcher, "_notify")
    monkeypatch.setattr(fetcher.FetchError, "__init__", lambda self: None)
    monkeypatch.delattr(fetcher, "PartitionRecords")
    with pytest.raises(SetupError, match=r"lacks .*Fetcher\._notify, .*FetchError\._error, .*PartitionRecords\._"):
        check.require_private_names()
