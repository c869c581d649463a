"""Holds the answers on the settlement topic against the bank's ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from onceward_contracts.wire import Answer


class Audit:
    """`deliveries` and `ledger` name a payment once for each time that it was sent, and charged."""

    def __init__(self, deliveries: Sequence[str], answers: Iterable[Answer], ledger: Iterable[str]) -> None:
        self.deliveries = len(deliveries)
        self.payments = list(dict.fromkeys(deliveries))
        self.charges = Counter(ledger)
        self.verdicts: dict[str | None, Answer] = {}
        self._dispositions: dict[str | None, set[str | None]] = defaultdict(set)
        for answer in answers:
            if answer.type == "settled":
                self.verdicts.setdefault(answer.command_id, answer)
                self._dispositions[answer.command_id].add(answer.disposition_kind)

    def count(self, disposition: str) -> int:
        return sum(answer.disposition_kind == disposition for answer in self.verdicts.values())

    def charged_twice(self) -> int:
        return sum(count > 1 for count in self.charges.values())

    def breaches(self) -> list[str]:
        payments = dict.fromkeys([*self.payments, *self.charges])
        return [f"{payment} {fault}." for payment in payments if (fault := self._fault(payment))]

    def _fault(self, payment: str) -> str | None:
        charges, dispositions = self.charges[payment], self._dispositions[payment]
        if charges > 1:
            return f"was charged {charges} times"
        if len(dispositions) != 1:
            return "was settled in more than one way" if dispositions else "was never settled"
        (disposition,) = dispositions
        if disposition != ("applied" if charges else "not_applied"):
            return f"is {disposition}, and was {'charged' if charges else 'not charged'}"
        return None
