"""Acts on the turns' pending items: starts inputs in order, takes up a predecessor's turn, and expires gates."""

import logging
from functools import partial

from msgspec.structs import replace

from onceward_contracts.records import Envelope, Pending
from onceward_contracts.session import Changes
from onceward_contracts.wire import encode_command

from ..core.executor import Extension
from ..core.lane import Lane
from ..core.partition import OwnedPartition
from . import events, sends
from .declarations import Script, TurnCode
from .errors import GateRemovedError, TurnKilledWorkersError
from .records import GATE, INPUT, RESUMING, SENT, TURN, Work, check_work, gate_of, work_of
from .run import Run
from .slots import TurnSlots, tier_of

log = logging.getLogger("onceward")

DEATHS_MAX = 5


class Scheduler:
    """One for each worker."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._slots = TurnSlots(script.concurrency, self._advance)

    def extend(self, owned: OwnedPartition) -> Extension:
        readers = {INPUT: check_work, TURN: check_work, GATE: gate_of, SENT: sends.likeness_of}
        return Extension(dict.fromkeys((INPUT, TURN, GATE), partial(self._collect, owned)), readers)

    async def _collect(self, owned: OwnedPartition, lane: Lane, item: Pending) -> None:
        if lane.extension is not None and item.kind != GATE:
            return
        if item.kind == TURN:
            await self._take_over(owned, lane, item)
        elif item.kind == GATE:
            self._expire(lane, item)
        elif item.key != next(iter(lane.session.pending_of(INPUT))):
            # One look serves for all of a session's inputs.
            return
        if not owned.ownership.is_valid():
            await lane.wait_to_begin(owned.ownership.until_valid())
        self._advance(owned, lane)

    def _advance(self, owned: OwnedPartition, lane: Lane) -> None:
        """Start the session's next work, if it is free to and has a slot."""
        session = lane.session
        while (
            owned.ownership.is_open
            and lane.extension is None
            and TURN not in session.pending
            and INPUT in session.pending
        ):
            if GATE in session.pending:
                return _let_go(owned, lane)
            item = session.pending_of(INPUT)[min(session.pending_of(INPUT))]
            work = work_of(item)
            if step := self._step_for(lane, item, work):
                tier, suspects = tier_of(work.deaths), owned.limits.suspects
                if tier and not suspects.try_take():
                    owned.ownership.serve(_wake_after_lone_suspects(owned, session.id))
                elif self._slots.take(owned, lane, tier):
                    return self._start(owned, lane, item, work, step)
                elif tier:
                    suspects.give()
                return _let_go(owned, lane)
        return None

    def _step_for(self, lane: Lane, item: Pending, work: Work) -> TurnCode | None:
        """What to run. If this deploy has nothing that may, the turn is ended instead."""
        if work.gate is None:
            step = self._script.turn
        elif handler := self._script.gates.get(work.gate.name):
            step = handler.step
        else:
            events.stage_failure(lane, item, GateRemovedError(work.gate.name).to_wire())
            return None
        if work.attempt > 1 and not step.repeatable:
            _abandon(lane, item)
            return None
        return step

    def _start(self, owned: OwnedPartition, lane: Lane, item: Pending, work: Work, step: TurnCode) -> None:
        work.epoch, work.repeatable = owned.ownership.epoch, step.repeatable
        run = lane.extension = Run(owned, lane, self._script, step, work)
        changes = Changes()
        # The command itself is written again only if it may be needed again.
        kept = work if step.repeatable else replace(work, envelope=replace(work.envelope, raw=None))
        events.started(changes, item, kept)
        lane.stage(changes, work.cause, work.envelope.trace)
        running = owned.runner.run_in_background(lane, run.supervise())
        running.add_done_callback(partial(self._ended, owned, lane, tier_of(work.deaths)))

    def _ended(self, owned: OwnedPartition, lane: Lane, tier: int, _task: object) -> None:
        lane.extension = None
        if tier:
            owned.limits.suspects.give()
        self._slots.give(tier)
        if INPUT in lane.session.pending:
            lane.wake()
        elif GATE in lane.session.pending:
            _let_go(owned, lane)

    async def _take_over(self, owned: OwnedPartition, lane: Lane, item: Pending) -> None:
        ownership, work = owned.ownership, work_of(item)
        if not work.repeatable:
            return _abandon(lane, item)
        work.deaths += await ownership.read(owned.ports.journal.ended_in_crash, ownership.partition, work.epoch)
        if work.deaths >= DEATHS_MAX:
            error = TurnKilledWorkersError(work.deaths)
            log.error("The turn for command %r of session %r is given up. %s", work.command_id, lane.session.id, error)
            return events.stage_failure(lane, item, error.to_wire())
        work.attempt += 1
        changes = Changes()
        changes.pending = {(TURN, ""): None, (INPUT, RESUMING): work.item(INPUT, RESUMING)}
        return events.stage_for(lane, item, changes)

    def _expire(self, lane: Lane, item: Pending) -> None:
        gate, changes = gate_of(item), Changes()
        handler = self._script.gates.get(gate.name)
        if handler is None:
            # It may have had an `on_expiry`, so this must not pass for an ordinary expiry.
            log.warning(
                "The gate %r of session %r expired, and the app has no handler for it.", gate.name, lane.session.id
            )
            events.interrupted(changes, lane.session, item, "gate_removed", "expired")
        elif handler.on_expiry is None:
            events.interrupted(changes, lane.session, item, "gate_expired", "expired")
        else:
            # The handler is given an answer like any other.
            command_id = f"{gate.gate_id}.expired"
            source = {"kind": "policy", "reason": "expired"}
            raw, command = encode_command(
                {
                    "session_id": lane.session.id,
                    "command_id": command_id,
                    "command_kind": "gate_response",
                    "gate_response": {"gate_id": gate.gate_id, "action": handler.on_expiry, "source": source},
                }
            )
            envelope = Envelope(raw, trace=gate.headers())
            work = Work(envelope, command_id, gate.turn_id, gate.runtime_command_id, gate.gate_id, gate, expired=True)
            events.resolved(changes, gate, "expired", command.gate_response)
            changes.pending[INPUT, RESUMING] = work.item(INPUT, RESUMING)
        events.stage_for(lane, item, changes)


def _abandon(lane: Lane, item: Pending) -> None:
    changes = Changes()
    events.interrupted(changes, lane.session, item, "takeover")
    events.stage_for(lane, item, changes)


async def _wake_after_lone_suspects(owned: OwnedPartition, session_id: str) -> None:
    await owned.limits.suspects.take()
    owned.limits.suspects.give()
    (await owned.cache.lane(session_id)).wake()


def _let_go(owned: OwnedPartition, lane: Lane) -> None:
    """Drop a session that waits from memory, as soon as the journal has all of it."""
    if owned.ownership.is_open:
        owned.ownership.serve(_evict(owned, lane))


async def _evict(owned: OwnedPartition, lane: Lane) -> None:
    await owned.writer.until_written(lane.session)
    owned.cache.evict(lane)
