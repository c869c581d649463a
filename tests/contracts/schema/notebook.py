"""The schema that these tests share, and short ways to spell its payloads."""

from pathlib import Path

import pytest

from onceward_contracts.problem import OncewardError
from onceward_contracts.schema import Schema

NOTEBOOK_FILE = Path(__file__).with_name("notebook.toml")
notebook = Schema.from_toml(NOTEBOOK_FILE)


def note(**members):
    return {"type": "note", "id": "n1", "title": "Depot visit"} | members


def task(**members):
    return note(type="task", id="t1") | members


def link(name, source="note", target="task"):
    return {
        "relationship": name,
        "source": {"type": source, "id": "n1"},
        "target": {"type": target, "id": "t1"},
    }


def refusal(operation, payload):
    with pytest.raises(OncewardError) as caught:
        operation.check(payload)
    return caught.value.to_wire()
