"""A few hundred worlds keep every promise, and any of them can be had again."""

import os
import subprocess
import sys
from pathlib import Path

from tests.simulation.__main__ import run_seeds
from tests.simulation.plan import STRIKES

FAULTS = {
    *(name for name in STRIKES if name != "operator"),
    *(f"{name} ({link})" for name in ("lost reply", "late reply", "late request") for link in ("journal", "broker")),
    *(f"operator: {action}" for action in ("applied", "not_applied", "release")),
    "torn publish (broker)",
    "records deleted",
    "poison",
}
REACHED = {
    "ATTEMPT_ABANDONED",
    "HANDLER_FAILED",
    "HANDLER_TIMED_OUT",
    "MAPPING_CONFLICT",
    "ON_SETTLED_FAILED",
    "STALE_LEASE_EPOCH",
    "START_BY_PASSED",
    "cancelled",
    *(f"conflict in {member}" for member in ("blocks", "command_kind", "payload", "principal", "runtime_command_id")),
    "fenced commits",
    "forgotten",
    "forwarded",
    "gate_resolved",
    "lone recovery's leases",
    "paused",
    "retried",
    "turn_interrupted",
}


def test_five_hundred_seeds():
    totals = run_seeds(range(500))
    assert totals.failed == {}
    assert not totals.is_vacuous()
    assert FAULTS - totals.faults.keys() == set()
    assert REACHED - totals.reached.keys() == set()
    assert all(totals.work[name] for name in ("doubted", "no_op", "not_applied", "refused", "rejected"))
    assert all(totals.work[name] for name in ("letters", "sent late"))


def simulate(*arguments, hash_seed):
    return subprocess.run(
        [sys.executable, "-m", "tests.simulation", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()[-1]


def test_a_seed_replays_exactly_whatever_ran_before_and_in_any_process():
    together = run_seeds(range(30))
    assert run_seeds(range(29, -1, -1)).digests == together.digests[::-1]
    assert len(set(together.digests)) == 30
    assert simulate("--seeds", "30", "--jobs", "1", hash_seed="1") == f"digest {together.digest()}"
    assert simulate("--replay", "29", hash_seed="2") == f"digest {together.digests[29]}"
