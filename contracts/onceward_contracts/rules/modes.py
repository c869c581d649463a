"""What a handler declares that it touches. This table decides its commits and its recovery."""

from dataclasses import dataclass

from ..records import Effects


@dataclass(frozen=True, slots=True)
class Mode:
    name: Effects
    prefix_first: bool
    # It may do work that the journal cannot roll back.
    outside: bool
    repeatable: bool
    uses_database: bool
    retries: int


MODES: dict[Effects | None, Mode] = {
    mode.name: mode
    for mode in (
        Mode("at_most_once", prefix_first=True, outside=True, repeatable=False, uses_database=False, retries=0),
        Mode("idempotent", prefix_first=True, outside=True, repeatable=True, uses_database=False, retries=8),
        Mode("transaction", prefix_first=True, outside=False, repeatable=True, uses_database=True, retries=8),
        Mode("state", prefix_first=False, outside=False, repeatable=True, uses_database=False, retries=0),
    )
}
