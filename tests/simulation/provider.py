"""The outside world, as the simulated app's code meets it."""

import asyncio
from collections import Counter
from itertools import count

from tests.checker import Entry

TIMEOUT_SECONDS = 0.8


class Provider:
    """It can void a key, which is what lets a hook or an operator promise that a call will never land."""

    def __init__(self) -> None:
        self.ledger: list[Entry] = []
        # Of turns: (session, command, attempt, effects).
        self.calls: list[tuple[str, str, int, str]] = []
        # By key, the payload's reference.
        self.landed: dict[str, int] = {}
        self.references = count()
        self.voided: set[str] = set()
        self.tries: Counter[tuple[str, str]] = Counter()
        self.running: set[tuple[str, int]] = set()

    def find_or_void(self, key: str) -> bool:
        if key not in self.landed:
            self.voided.add(key)
        return key in self.landed

    def fails_again(self, hook: str, ctx, script) -> bool:
        self.tries[hook, ctx.idempotency_key] += 1
        return self.tries[hook, ctx.idempotency_key] <= script.get(hook, 0)


def here():
    """The process that is running. A dead one only unwinds, and may touch nothing."""
    node = asyncio.get_running_loop().owner
    if node.is_dead:
        raise asyncio.CancelledError
    return node


def die() -> None:
    node = here()
    node.world.fired("poison", node)
    node.crash()
    raise asyncio.CancelledError
