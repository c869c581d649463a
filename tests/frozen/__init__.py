"""A journal of each released format, full of unfinished work. Every later release must be able to finish it."""

import hashlib
from pathlib import Path

from onceward_journal.statements import migrations

FOLDER = Path(__file__).parent
CURRENT_FORMAT = len(migrations("sqlite"))
RELEASED_FORMATS = (1,)


def migration_digests(count: int) -> dict[str, str]:
    return {
        f"{dialect}/{number:04}": hashlib.sha256(script.encode()).hexdigest()
        for dialect in ("postgres", "sqlite")
        for number, script in enumerate(migrations(dialect)[:count], 1)
    }
