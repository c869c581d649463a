"""What the verifier counted and found."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from onceward_contracts.rules.verification import Breach

BREACHES_LISTED = 1000


@dataclass(slots=True)
class Report:
    """`breaches` lists the first thousand, and `by_rule` counts them all."""

    commands: int = 0
    sessions: int = 0
    event_rows: int = 0
    open_attempts: int = 0
    dispositions: Counter[str] = field(default_factory=Counter)
    by_rule: Counter[str] = field(default_factory=Counter)
    breaches: list[Breach] = field(default_factory=list)

    def add(self, breaches: Iterable[Breach]) -> None:
        for breach in breaches:
            self.by_rule[breach.rule] += 1
            if len(self.breaches) < BREACHES_LISTED:
                self.breaches.append(breach)
