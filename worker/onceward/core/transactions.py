"""Runs a handler inside a database transaction, which then carries the command's outcome too."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from onceward_contracts.endings import TransactionBrokenError
from onceward_contracts.invocation import NoOp, Refuse
from onceward_contracts.records import Attempt
from onceward_journal import JournalUnavailableError
from onceward_journal.driver import Transaction, Writes
from onceward_journal.errors import TransactionConflictError

from ..api.context import Context
from . import settlement
from .commit import Commit
from .delivery import Delivery
from .invoker import Raised

if TYPE_CHECKING:
    from .lane import Lane


async def run(
    lane: "Lane",
    delivery: Delivery,
    attempt: Attempt,
    ctx: Context,
    call: Callable[[Context], Awaitable[Any]],
) -> BaseException | None:
    """Settle the command, or return why its transaction was rolled back."""
    engine = lane.tenure.engine
    timeout = engine.program.handlers[attempt.kind].timeout
    lease_seconds = engine.tuning.lease_seconds
    try:
        async with engine.journal.driver.transaction(timeout + lease_seconds, lease_seconds) as transaction:
            ctx._db = transaction.connection
            try:
                value = await call(ctx)
            finally:
                ctx._db = None
            if type(value) is Raised:
                return _explain(transaction, value.error)
            commit = partial(_commit, lane, delivery, transaction)
            rest = settlement.succeed(lane, delivery, attempt, ctx, value, type(value) is NoOp, commit=commit)
            return await settlement.completed(rest)
    except TransactionBrokenError as error:
        return error
    except (JournalUnavailableError, TransactionConflictError):
        return TransactionConflictError()


def _explain(transaction: Transaction, error: BaseException) -> BaseException:
    if transaction.was_interrupted(error) and not isinstance(error, Refuse):
        return TransactionConflictError()
    return transaction.escape() or error


async def _commit(lane: "Lane", delivery: Delivery, transaction: Transaction, fill: Callable[[Commit], None]) -> None:
    tenure, session = lane.tenure, lane.session
    engine = tenure.engine
    # This commit passes the group's queue, so the session may have nothing else in it.
    lane.committing_apart = True
    try:
        if tenure.is_unwritten(session.key):
            await tenure.barrier()
        batch = Commit(tenure.partition, tenure.epoch)
        before = session.copy()
        # The row must not answer a duplicate before it has landed; the lane is busy until then.
        fill(batch)
        tenure.fill_outbox(batch)
        began = engine.clock.monotonic()
        try:
            held = await _commit_or_read_back(lane, delivery, transaction, batch)
        except (TransactionBrokenError, TransactionConflictError):
            session.restore(before)
            delivery.cell.row = None
            raise
        if held:
            tenure.land(batch)
            engine.observer.committed([batch], engine.clock.monotonic() - began)
        else:
            tenure.lose()
    finally:
        lane.committing_apart = False
        tenure.changed.fire()


async def _commit_or_read_back(lane: "Lane", delivery: Delivery, transaction: Transaction, batch: Commit) -> bool:
    tenure = lane.tenure
    try:
        return await transaction.commit(Writes.of([batch], tenure.engine.clock.now_ms()))
    except JournalUnavailableError:
        row = await tenure.read(tenure.engine.journal.row_once_quiet, lane.session, delivery.key)
    if row is None:
        raise TransactionConflictError
    # Another row than ours is a successor's.
    return bool(row[2] == batch.commands[0][2])
