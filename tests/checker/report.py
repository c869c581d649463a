"""What the checker can find, and its findings."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

EXAMPLES_KEPT = 20


class Breach(StrEnum):
    EFFECT_TWICE = "an effect twice"
    EFFECT_WITHOUT_PREFIX = "an effect without a prefix"
    TWO_DISPOSITIONS = "two dispositions"
    DENIED_EFFECT = "not_applied or not_executed over an effect"
    INVENTED = "an answer or an effect that nothing accounts for"
    STALE_WRITE = "a stale epoch's write"
    UNANSWERED = "an unanswered delivery"
    BROKEN_ORDER = "broken order"
    LOST_STATE = "lost state"
    LOST_EVENT = "a lost or unfounded event"
    LOST_FOLLOW_UP = "a follow-up lost, or sent though cancelled"
    CHANGED_VALUE = "a payload that differs between attempts"
    WRONG_CONFLICT = "a conflict missed or unfounded"
    WRONG_DEADLINE = "a deadline ignored or unfounded"
    WRONG_LETTER = "a dead letter lost, altered or unfounded"
    VACUOUS = "a vacuous run"


@dataclass
class Report:
    breaches: Counter[Breach] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)
    # Deliveries, commands, effects, each disposition, `rejected`, `letters`, `sent late`, `doubted` (ever) and
    # `in_doubt` (still).
    totals: Counter[str] = field(default_factory=Counter)

    def add(self, breach: Breach, where: object, what: str) -> None:
        self.breaches[breach] += 1
        if self.breaches[breach] <= EXAMPLES_KEPT:
            self.examples.append(f"{breach}: {where} {what}")

    def __str__(self) -> str:
        return "\n".join([f"{self.breaches.total()} breaches in {dict(self.totals)}", *self.examples])
