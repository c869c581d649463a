"""A command that kills its own process is closed, and its partition goes on."""

from dataclasses import replace

import pytest

from tests.simulation.plan import POISONS, draw
from tests.simulation.world import World

# How each ends, as (disposition, error code). Where the effect came before the kill, a hook or an operator finds it.
FATES = {
    "at_most_once": ("applied", None),
    "reconciled": ("applied", None),
    "thread": ("applied", None),
    "idempotent": ("applied", None),
    "state": ("not_applied", "KILLED_ITS_WORKER"),
    "slow state": ("not_applied", "KILLED_ITS_WORKER"),
    "on_settled": ("not_applied", "KILLED_ITS_WORKER"),
    "turn": ("applied", None),
}
# Two before care is taken, one with its prefix first, three alone, and some by hooks that wait for an operator.
DEATHS_MAX = 8
ONCE_ONLY = ("at_most_once", "reconciled", "thread")


def poisoned(seed, poison):
    """The seed's world, with no fault but the poison."""
    plan = replace(draw(seed), strikes=[], mishaps={}, is_gentle=False, trouble=0, poison=poison)
    return World(replace(plan, tuning=replace(plan.tuning, dedupe_seconds=None, drain_seconds=10)))


@pytest.mark.parametrize("poison", POISONS)
def test_only_the_culprit_is_closed(poison):
    for seed in range(8):
        outcome = (world := poisoned(seed, poison)).run()
        assert outcome.faults_found == [], seed
        assert 1 <= outcome.faults["poison"] <= (1 if poison in ONCE_ONLY else DEATHS_MAX), seed
        blamed = [each for each in world.answers if each["error"] and each["error"]["code"] == "KILLED_ITS_WORKER"]
        assert {answer["command_id"] for answer in blamed} == (set() if poison in (*ONCE_ONLY, "turn") else {"poison"})
        last = [answer for answer in world.answers if answer["command_id"] == "poison"][-1]
        assert (last["disposition_kind"], last["error"] and last["error"]["code"]) == FATES[poison], seed


def test_a_slow_culprit_is_found_in_a_parked_tail():
    """Its offset is long committed, so the offsets cannot show that the partition is still at risk."""
    world = poisoned(0, None)
    world.plan.commands = 0
    doubt = {"command_kind": "pay", "payload": {"does": ["unknown after"], "reconcile": 1}}
    world.clients.send({"session_id": "s0", "command_id": "doubt", **doubt})
    world.clients.send({"session_id": "s0", "command_id": "poison", **POISONS["slow state"]})
    outcome = world.run()
    assert outcome.faults_found == []
    assert outcome.reached["KILLED_ITS_WORKER"] == 1
