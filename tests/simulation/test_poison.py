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
    # An earlier turn that failed would cancel a poisonous input before it ran.
    plan.talk *= poison != "turn"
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


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("poison", ["turn", "state", "idempotent"])
def test_turns_and_commands_are_not_blamed_for_each_other(poison, seed):
    world = poisoned(seed, None)
    world.plan.commands, world.plan.tuning = 0, replace(world.plan.tuning, concurrency=4)
    world.plan.workers = 1
    world.version = 3  # Its turns are idempotent.
    slow = {"command_kind": "input", "blocks": [{"type": "script", "steps": ["complete"], "ms": 700}]}
    if poison == "turn":
        slow = {"command_kind": "sync", "payload": {"ms": 500}}
    world.clients.send({"session_id": "s1", "command_id": "bystander", **slow}, partition=0)
    world.loop.after(0.3, world.clients.send, {"session_id": "s0", "command_id": "poison", **POISONS[poison]}, 0)
    outcome = world.run()
    assert outcome.faults_found == []
    outputs = world.cluster.outputs
    records = [*outputs["settlements"].records, *outputs["events"].records]
    assert {record.key for record in records if b"KILLED_ITS_WORKER" in record.value} == {b"s0"}
