"""Writes a command's one disposition, together with what its handler and its `on_settled` hook did."""

import inspect
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from onceward_contracts import answers, jsontext
from onceward_contracts.endings import HookFailedError, StateNotSavedError, with_second_error
from onceward_contracts.invocation import NoOp
from onceward_contracts.limits import RESULT_BYTES_MAX
from onceward_contracts.problem import OncewardError, WireError
from onceward_contracts.records import HOLD, Attempt, Basis, Effects, Hold, Pending, Record, unpack
from onceward_contracts.rules import closing, finish
from onceward_contracts.rules.finish import Ending
from onceward_contracts.session import Changes, index_key
from onceward_contracts.wire import Answer, decode_command
from onceward_journal.driver import Transaction

from ...api.context import UNSAVABLE, Context
from ...runtime.backoff import backoff_seconds
from ..delivery import Delivery
from ..invoke import Callee, Raised, Waiting
from ..lane import Lane
from ..writer import Commit
from .parts import Parts

log = logging.getLogger("onceward")

_NOT_A_RESULT = frozenset({Raised, Waiting, NoOp})
_PUT_OFF = HookFailedError("it was put off, since the command has killed workers")


class Hooked(NamedTuple):
    """What an `on_settled` hook did, or why it did not."""

    changes: Changes | None = None
    state: bytes | None = None
    error: WireError | None = None


def succeeded(attempt: Attempt, ctx: Context, value: Any, basis: Basis | None = None) -> Ending:
    """Close `ctx`, and encode what the app's code gave. Raises if nothing has happened and it cannot be saved."""
    ending = Ending("applied", "succeeded", None, None, basis, False, ctx._changes)
    if type(value) is NoOp and basis is None:
        ending.disposition, value = "no_op", value.result
    if value is not None:
        try:
            ending.result = jsontext.dump(value, "result", RESULT_BYTES_MAX)
        except UNSAVABLE as error:
            log.error("The result of command %r of session %r is dropped. %s", ctx.command_id, ctx.session_id, error)
            ending.error = error.to_wire()
    try:
        ending.state = ctx._close()
    except UNSAVABLE as error:
        if not finish.stands_without_state(attempt, basis):
            raise
        ctx._state = ctx._stored_state = None
        ending.unsaved = StateNotSavedError(error.prose()).to_wire()
    return ending


class Settler:
    """It blocks only on an `on_settled` hook, on a closure's evidence, and on a handler's own transaction."""

    def __init__(self, parts: Parts) -> None:
        self._ports = parts.ports
        self._writer = parts.writer
        self._now = parts.ports.clock.now
        self._epoch = parts.writer.ownership.epoch
        self._entries = parts.entries
        self._handlers = parts.handlers
        self._invoker = parts.invoker

    def trace(self, delivery: Delivery, operation: str) -> None:
        observer, envelope = self._ports.observer, delivery.envelope
        if observer.drops is None or observer.drops(envelope.trace):
            return
        span = delivery.span = observer.begin(operation, delivery.command, envelope, self._epoch)
        if span is not None:
            delivery.envelope.trace = span.trace

    def delivery_of(self, lane: Lane, attempt: Attempt, operation: str) -> Delivery:
        """An open attempt, taken up again. The caller must `finish` it."""
        envelope, key = attempt.envelope, attempt.key
        delivery = Delivery(
            envelope, decode_command(envelope.raw), key=key, index_key=index_key(lane.session.stem, key)
        )
        # It is known to be open, and so needs no look-up.
        self._entries.enter([delivery.index_key])
        stored = envelope.trace
        self.trace(delivery, operation)
        # Steps of recovery are siblings under the prefix's context, not an ever longer chain.
        envelope.trace = stored or envelope.trace
        return delivery

    async def first_effect(self, lane: Lane, runtime_id: str) -> int:
        await self._writer.until_written(lane.session)
        return await self._writer.ownership.read(self._ports.journal.first_effect, lane.session.key, runtime_id)

    async def close(self, lane: Lane, delivery: Delivery, attempt: Attempt, basis: Basis) -> None:
        """Record that nothing happened. Raises `EnduringEffectError` if the journal says otherwise."""
        facts = closing.scan(attempt, await self.first_effect(lane, attempt.runtime_id), basis.word_of != "journal")
        closing.check_no_effect(closing.closure_of(attempt), facts)
        await self.settle(lane, delivery, attempt, finish.nothing_happened(attempt, basis, self._epoch))

    async def settle(
        self, lane: Lane, delivery: Delivery, attempt: Attempt, ending: Ending, transaction: Transaction | None = None
    ) -> None:
        """With a `transaction`, it commits there, and raises if that is rolled back."""
        record = finish.record_of(lane.session.id, attempt, ending, self._epoch, self._writer.now_ms())
        handler = self._handlers.get(attempt.kind)
        hooked = None if ending.unsaved is None else Hooked(error=ending.unsaved)
        if plan := finish.hook_for(attempt, ending, handler is not None and handler.on_settled is not None):
            put_off = plan == "put_off"
            hooked = (
                Hooked(error=_PUT_OFF.to_wire())
                if put_off
                else await self._hook(lane, delivery, attempt, record, ending)
            )
        if transaction is None:
            self._stage(lane, delivery, attempt, record, ending, hooked, self._writer.staging())
        else:
            stage = partial(self._stage, lane, delivery, attempt, record, ending, hooked)
            await self._commit_own(lane, delivery, stage, transaction)

    def settle_bare(
        self, lane: Lane, delivery: Delivery, ctx: Context, value: Any, effects: Effects, sequence: int, started_ms: int
    ) -> Record | None:
        """A short cut for a first attempt from Kafka with no pin and no hook. `None` unless it was applied."""
        if type(value) in _NOT_A_RESULT:
            return None
        try:
            result = None if value is None else jsontext.dump(value, "result", RESULT_BYTES_MAX)
            state = ctx._close()
        except UNSAVABLE:
            return None
        session, key, index_key = lane.session, delivery.key, delivery.index_key
        assert self._entries.records[index_key] is None, "a second disposition"
        now_ms = int(self._now() * 1000)
        record = finish.bare_record(
            delivery.command, delivery.envelope, key, effects, result, self._epoch, sequence, started_ms, now_ms
        )
        commit = self._writer.staging()
        if ctx._changes is not None:
            commit.change(session, ctx._changes, record.runtime_id, record.trace, now_ms)
        self._entries.records[index_key] = commit.settle(session, index_key, key, record, state)
        lane.finish(commit, delivery, record)
        return record

    def settle_now(self, lane: Lane, delivery: Delivery, attempt: Attempt, ending: Ending) -> None:
        """For a command that has no hook, and whose state is saved."""
        record = finish.record_of(lane.session.id, attempt, ending, self._epoch, self._writer.now_ms())
        self._stage(lane, delivery, attempt, record, ending, None, self._writer.staging())

    def _stage(
        self,
        lane: Lane,
        delivery: Delivery,
        attempt: Attempt,
        record: Record,
        ending: Ending,
        hooked: Hooked | None,
        commit: Commit,
    ) -> None:
        session, records = lane.session, self._entries.records
        assert records[delivery.index_key] is None, "a second disposition"
        if (changes := ending.changes) is not None:
            commit.change(session, changes, record.runtime_id, record.trace, record.settled_ms)
            delivery.stopped_turn = changes.stops_turn
        if hooked is not None and hooked.error is not None:
            record.error = with_second_error(record.error, hooked.error)
        records[delivery.index_key] = commit.settle(session, delivery.index_key, attempt.key, record, ending.state)
        if ending.dead_letter and record.error and record.source:
            commit.publish(session, answers.dead_letter(attempt.envelope, record.error, record.outcome))
        if hooked is not None:
            self._stage_hooked(commit, lane, attempt, record, hooked, tries=1)
        lane.finish(commit, delivery, record)

    async def _commit_own(
        self, lane: Lane, delivery: Delivery, stage: Callable[[Commit], None], transaction: Transaction
    ) -> None:
        writer, session = self._writer, lane.session
        lane.in_own_transaction = True
        try:
            await writer.until_written(session)
            before, parked_as = session.copy(), delivery.parked_as
            # Its record answers no duplicate before it is durable, since the lane is busy until then.
            stage(commit := Commit(writer.ownership.partition, self._epoch))
            try:
                await writer.commit_own(commit, transaction)
            except Exception:
                session.restore(before)
                delivery.parked_as, self._entries.records[delivery.index_key] = parked_as, None
                raise
        finally:
            lane.in_own_transaction = False
            writer.ownership.changed.fire()

    async def retry_hook(self, lane: Lane, item: Pending) -> None:
        """Try again the `on_settled` hook that holds the session."""
        hold = unpack(item.body, Hold)
        attempt, record, tries = hold.attempt, hold.record, hold.tries + 1
        # The next try is put off first, so that a hook that kills its process cannot stop the partition.
        self._stage_hooked(self._writer.staging(), lane, attempt, record, Hooked(error=hold.error), tries)
        await self._writer.barrier()
        # Only to trace it: the command is settled, so this has no dedupe entry and is never finished.
        delivery = Delivery(replace(attempt.envelope), decode_command(attempt.envelope.raw))
        self.trace(delivery, "recover")
        hooked = await self._hook(lane, delivery, attempt, record, None)
        commit = self._writer.staging()
        if delivery.span is not None:
            delivery.span.staged(None, False)
            commit.spans.append(delivery.span)
        self._stage_hooked(commit, lane, attempt, record, hooked, tries)
        lane.is_woken |= hooked.error is None

    def _stage_hooked(
        self, commit: Commit, lane: Lane, attempt: Attempt, record: Record, hooked: Hooked, tries: int
    ) -> None:
        session, now_ms = lane.session, self._writer.now_ms()
        if hooked.error is not None:
            log.error("Session %r is held at command %r. %s", session.id, record.command_id, hooked.error["message"])
            can_pass = hooked.error["code"] == HookFailedError.code
            due_ms = now_ms + int(backoff_seconds(tries, 1, 300) * 1000) if can_pass else None
            return commit.hold(session, Hold(attempt, record, hooked.error, tries), due_ms)
        commit.remove(session, HOLD, attempt.key)
        if hooked.changes is not None:
            commit.change(session, hooked.changes, record.runtime_id, record.trace, now_ms, is_effect=False)
        return commit.save(session, hooked.state)

    async def _hook(
        self, lane: Lane, delivery: Delivery, attempt: Attempt, record: Record, unstaged: Ending | None
    ) -> Hooked:
        """Run `on_settled` on top of the state and changes that are about to commit, and stage nothing."""
        session, handler = lane.session, self._handlers.get(record.kind)
        if handler is None:
            return Hooked(error=HookFailedError("its handler is no longer deployed").to_wire())
        if handler.on_settled is None:
            return Hooked()
        if unstaged and unstaged.changes and unstaged.changes.pending:
            # So that the hook can cancel a timer that the handler has just set.
            session = session.copy()
            for (kind, key), item in unstaged.changes.pending.items():
                session.remove(kind, key) if item is None else session.add(item)
        # Read afresh, so that the hook sees the same argument however the disposition came about.
        command = decode_command(record.raw)
        ctx = Context.of(session, command, attempt, self._epoch, self._ports.clock.now, ".s")
        if unstaged and unstaged.state is not None:
            ctx._stored_state = unstaged.state
        try:
            argument = await handler.argument(command, attempt.envelope)
            answer = Answer.from_wire(jsontext.load(answers.settled(record, attempt.envelope.source, False)))
            callee = Callee(partial(_inline, handler.on_settled.function))
            value = await self._invoker.traced(
                delivery.span, "on_settled", callee, (ctx, argument, answer), handler.timeout
            )
            if type(value) is not Raised:
                return Hooked(ctx._changes, ctx._close())
            error = value.error
        except OncewardError as unusable:
            error = unusable
        log.error("The on_settled hook of %r failed on session %r.", record.kind, session.id, exc_info=error)
        reason = error.code if isinstance(error, OncewardError) else type(error).__name__
        return Hooked(error=HookFailedError(reason).to_wire())


async def _inline(hook: Callable[..., Any], *arguments: Any) -> None:
    # It uses only `ctx`, so even a plain `def` needs no thread.
    if inspect.isawaitable(value := hook(*arguments)):
        await value
