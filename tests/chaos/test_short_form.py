import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.run import run


@pytest.mark.timeout(900)
async def test_every_kind_of_fault_breaks_no_promise(tmp_path):
    # This seed begins with the slowest fault, so that most of the others overlap it.
    outcome = await run(commands=15_000, faults=len(FAULTS), seed=272, folder=tmp_path)
    assert outcome.is_sound, str(outcome)
    assert outcome.report.totals["not_applied"] > 0
