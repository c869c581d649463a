"""The upgrade's statements."""

from ..driver import Exclusive
from ..statements import statements

SQL = statements("upgrade")


def in_dialect(database: Exclusive, name: str) -> str:
    return statements(f"upgrade_{database.dialect}")[name]
