"""What a seed decides before its run: the size of the world, its tuning, and which faults it has."""

from dataclasses import dataclass, field
from random import Random

from onceward.core.ports import Tuning

LEASE_SECONDS = 2
# Struck at a moment.
STRIKES = (
    "crash",
    "freeze",
    "journal outage",
    "broker outage",
    "rebalance",
    "deploy",
    "offset reset",
    "lone recovery",
    "operator",
)
# Befall one request.
MISHAPS = ("lost reply", "late reply", "late request", "torn publish")
# Commands that kill their process, each time that they run.
POISONS = {
    "at_most_once": {"command_kind": "mail", "payload": {"does": ["kill"], "ms": 20}},
    "reconciled": {"command_kind": "pay", "payload": {"does": ["kill"]}},
    "thread": {"command_kind": "thread", "payload": {"does": ["kill"]}},
    "idempotent": {"command_kind": "sync", "payload": {"does": ["kill"], "ms": 20}},
    "state": {"command_kind": "add", "payload": {"does": ["kill"]}},
    "slow state": {"command_kind": "slow", "payload": {"does": ["kill"], "ms": 3000}},
    "on_settled": {"command_kind": "tally", "payload": {"on_settled": "kill"}},
    "turn": {"command_kind": "input", "blocks": [{"type": "script", "steps": ["kill"], "ms": 100}]},
}
GENTLE = ("rebalance", "deploy", "offset reset")


@dataclass
class Plan:
    seed: int
    partitions: int
    workers: int
    sessions: int
    commands: int
    storm_seconds: float
    tuning: Tuning
    strikes: list[str]
    mishaps: dict[str, float] = field(default_factory=dict)
    trouble: float = 0
    # The share of commands that are of the built-in kinds.
    talk: float = 0
    skew_seconds: float = 0
    # Only handovers happen, so nothing unpinned may fail for them.
    is_gentle: bool = False
    poison: str | None = None

    @property
    def forgets(self) -> bool:
        return self.tuning.dedupe_seconds is not None


def draw(seed: int) -> Plan:
    """Each world has only some kinds of fault, since together they hide each other."""
    rng = Random(f"plan {seed}")
    size = rng.choices([1, 2, 6], [75, 22, 3])[0]
    is_gentle = rng.random() < 0.08
    forgets = rng.random() < 0.15
    kinds = rng.sample(GENTLE if is_gentle else STRIKES, rng.randint(1, 3 if is_gentle else 5))
    if not is_gentle and rng.random() < 0.7:
        kinds.append(rng.choice(["crash", "freeze"]))
    plan = Plan(
        seed,
        partitions=rng.choice([1, 1, 2, 2, 3]),
        workers=rng.choice([1, 2, 2, 2, 2, 3]),
        sessions=rng.randint(1, 2 + 2 * size),
        commands=rng.randint(6, 16) * size,
        storm_seconds=rng.uniform(1.5, 4) * (1 + size) / 2,
        tuning=Tuning(
            concurrency=rng.choice([1, 2, 4, 256]),
            lease_seconds=LEASE_SECONDS,
            session_seconds=rng.choice([1, 1, 1.5]) * LEASE_SECONDS,
            drain_seconds=10 if is_gentle else rng.choice([0, 0.2, 2]),
            dedupe_seconds=1 if forgets else None,
            buffer_bytes_max=rng.choice([6000, 64_000_000, 64_000_000]),
            cache_bytes_max=rng.choice([1, 64_000_000]),
        ),
        strikes=rng.choices(kinds, k=rng.randint(2, 5) * size),
        trouble=rng.choice([0.05, 0.2, 0.4]),
        talk=rng.choice([0, 0, 0.3, 0.8]),
        is_gentle=is_gentle,
    )
    if not is_gentle:
        plan.mishaps = {name: rng.choice([0.01, 0.05]) for name in MISHAPS if rng.random() < 0.4}
        plan.skew_seconds = 0 if forgets else rng.choice([0, 0, 0.4])
        if rng.random() < 0.03:
            plan.poison = rng.choice(list(POISONS))
    return plan
