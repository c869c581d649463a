import pytest

from onceward_journal.upgrade import commands, damaged, outbox, steps
from tests.journal.format_1 import old_journal


@pytest.fixture
async def old(journal_url, app_name):
    """An empty journal of format 1."""
    async with old_journal(journal_url, app_name) as old:
        yield old


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(commands, "COMMANDS_PER_STEP", 7)
    monkeypatch.setattr(damaged, "RECORDS_PER_STEP", 1)
    monkeypatch.setattr(damaged, "SESSIONS_PER_READ", 2)
    monkeypatch.setattr(outbox, "ROWS_PER_STEP", 2)
    monkeypatch.setattr(steps, "POLL_SECONDS", 0.01)
