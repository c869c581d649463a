"""What an exception proves about the work behind it."""

import pytest

from onceward_contracts import Failure, FailureKind, InvalidFailureError, classify_failure


def never_ran():
    return Failure("not_executed", ValueError("over quota"))


def wrapped(error, link="__cause__"):
    outer = RuntimeError("while charging")
    setattr(outer, link, error)
    return outer


def circular():
    error = ValueError()
    error.__cause__ = wrapped(error)
    return error


CASES = {
    "no error": (None, ""),
    "a plain error": (ValueError("over quota"), "unknown"),
    "a stated failure": (never_ran(), "not_executed"),
    "the outer of two failures": (Failure("failed", wrapped(never_ran())), "failed"),
    "through raise from": (wrapped(wrapped(never_ran())), "not_executed"),
    "not through an implicit context": (wrapped(never_ran(), "__context__"), "unknown"),
    "through a group of one": (ExceptionGroup("", [never_ran()]), "not_executed"),
    "a group of two that agree": (ExceptionGroup("", [never_ran(), never_ran()]), "unknown"),
    "a failure with no cause": (Failure("not_executed", None), "unknown"),
    "an invalid failure over a valid one": (Failure("skipped", never_ran()), "unknown"),
    "a failure of no kind": (Failure(FailureKind.NONE, ValueError()), "unknown"),
    "a circle of causes": (circular(), "unknown"),
}


@pytest.mark.parametrize(("error", "kind"), CASES.values(), ids=CASES)
def test_classify(error, kind):
    assert classify_failure(error) == kind


def test_a_failure_keeps_its_cause_and_names_its_own_fault():
    cause = ValueError("over quota")
    assert Failure("failed", cause).__cause__ is cause
    with pytest.raises(InvalidFailureError, match="Did you mean 'not_executed'"):
        Failure("not-executed", cause).validate()
