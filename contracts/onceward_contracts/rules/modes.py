"""What a handler declares that it touches. This table decides its commits and its recovery."""

from dataclasses import dataclass

from ..records import Effects


@dataclass(frozen=True, slots=True)
class Mode:
    name: Effects
    # It waits for something other than the journal's own commit, so it takes a slot and a task of its own.
    calls_out: bool
    # It may do work that the journal cannot roll back.
    outside: bool
    repeatable: bool
    uses_database: bool
    retries: int


MODES: dict[Effects | None, Mode] = {
    mode.name: mode
    for mode in (
        Mode("at_most_once", calls_out=True, outside=True, repeatable=False, uses_database=False, retries=0),
        Mode("idempotent", calls_out=True, outside=True, repeatable=True, uses_database=False, retries=8),
        Mode("transaction", calls_out=True, outside=False, repeatable=True, uses_database=True, retries=8),
        Mode("state", calls_out=False, outside=False, repeatable=True, uses_database=False, retries=0),
    )
}
