"""Every error can be copied, and sent to another process."""

import copy
import dataclasses
import importlib
import pickle
import pkgutil

import pytest

from onceward import Answer, Failure, Refuse, RefusedError, Retry
from onceward_contracts import MappingConflictError, OncewardError, classify_failure
from onceward_contracts.schema import errors as schema_errors

PACKAGES = ("onceward", "onceward_contracts", "onceward_journal")
COPIERS = [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))]


def our_errors():
    for package in PACKAGES:
        modules = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
        # The demo's app can be imported only by the demo.
        for module in (each for each in modules if each.name != "onceward.demo.billing"):
            for each in vars(importlib.import_module(module.name)).values():
                if isinstance(each, type) and issubclass(each, OncewardError) and each.__module__ == module.name:
                    yield each


@pytest.mark.parametrize("copied", COPIERS)
def test_each_of_ours_made_with_keywords(copied):
    classes = list(our_errors())
    assert len(classes) > 50
    for cls in classes:
        given = {field.name: field.name for field in dataclasses.fields(cls) if field.name != "cause"}
        error = cls(**given | ({"answer": Answer(type="rejected")} if "answer" in given else {}))
        assert (type(copied(error)), vars(copied(error))) == (cls, vars(error))


class OutOfStock(Refuse):
    def __init__(self, *, item):
        super().__init__("OUT_OF_STOCK", "None is left.", {"item": item})


@pytest.mark.parametrize("copied", COPIERS)
def test_what_they_say_and_prove_is_kept(copied):
    answer = Answer(type="settled", error={"code": "NO", "message": "No.", "details": {}})
    assert (copied(RefusedError(answer=answer)).code, copied(Retry(after=5)).after) == ("NO", 5)
    assert copied(OutOfStock(item="tea")).error["details"] == {"item": "tea"}
    assert classify_failure(copied(Failure(kind="failed", cause=OSError()))) == "failed"
    conflict = copied(MappingConflictError("c", None, "k", 1, cause=KeyError()))
    assert type(conflict.__cause__) is type(conflict.cause) is KeyError


def test_all_that_a_schema_refuses_a_command_with_has_one_base():
    others = {cls for cls in our_errors() if cls.__module__ == schema_errors.__name__}
    others = {cls.__name__ for cls in others if not issubclass(cls, schema_errors.SchemaValidationError)}
    assert others == {"InvalidSchemaError", "InvalidDocumentError"}
