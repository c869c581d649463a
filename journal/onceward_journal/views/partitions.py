"""The journal's clock, and each partition's outbox, requests and fences."""

from collections.abc import Collection
from typing import NamedTuple

from onceward_contracts.records import Request, unpack

from ..statements import statements
from ..store import Journal

_SQL = statements("views")


class FenceRow(NamedTuple):
    partition: int
    epoch: int
    holder: str
    at_ms: int
    after_crash: bool


async def now_ms(journal: Journal) -> int:
    ((now,),) = await journal.driver.query(_SQL["now"])
    return int(now)


async def outbox_counts(journal: Journal) -> dict[int, int]:
    """The messages that the journal does not know to be published."""
    return {partition: int(count) for partition, count in await journal.driver.query(_SQL["outbox_counts"])}


async def request_counts(journal: Journal) -> dict[int, int]:
    return dict(map(tuple, await journal.driver.query(_SQL["request_counts"])))


async def requests(journal: Journal) -> dict[int, Request]:
    """Those not yet carried out, oldest first."""
    return {number: unpack(body, Request) for number, body in await journal.driver.query(_SQL["requests"])}


async def fences(journal: Journal, partition: int, epochs: Collection[int]) -> list[FenceRow]:
    rows = await journal.among(_SQL["fences"], sorted(epochs), partition)
    return [FenceRow._make((*others, bool(after_crash))) for *others, after_crash in rows]
