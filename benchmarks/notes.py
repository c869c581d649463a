"""The table that the `transaction` work writes, and what it must hold afterwards."""

from benchmarks import database
from benchmarks.workload import Workload, WrongOutput

TABLE = "CREATE TABLE notes (id text PRIMARY KEY, note text)"


def check(url: str, workload: Workload) -> None:
    """One row for each distinct `transaction` command, with its own note, and no other."""
    numbers = set(workload.deliveries()) if workload.kind == "transaction" else ()
    owed = {workload.identity(number)[1]: workload.payload(number)["note"] for number in numbers}
    found = dict(database.rows(url, "SELECT id, note FROM notes"))
    if found != owed:
        right = len(found.items() & owed.items())
        raise WrongOutput(f"`notes` should have {len(owed)} rows. It has {len(found)}, of which {right} are right.")
