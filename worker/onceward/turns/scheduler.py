"""Pays the turns' debts: starts owed inputs in order, takes up a predecessor's turn, and expires gates."""

import logging
from functools import partial

from msgspec.structs import replace

from onceward_contracts.records import Debt, Envelope
from onceward_contracts.session import Changes
from onceward_contracts.wire import encode_command

from ..core.lane import Lane
from ..core.tenure import Tenure
from . import events
from .declarations import Script, Step
from .errors import GateRemovedError, TurnKilledWorkersError
from .records import GATE, INPUT, RESUMING, TURN, Work, gate_of, work_of
from .run import Run
from .seats import Seats, tier_of

log = logging.getLogger("onceward")

DEATHS_MAX = 5


class Scheduler:
    """One for each worker."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._seats = Seats(script.concurrency, self._advance)
        self.runs: dict[Lane, Run] = {}

    @classmethod
    def of(cls, lane: Lane, script: Script) -> "Scheduler":
        extensions = lane.tenure.engine.extensions
        scheduler: Scheduler = extensions.get(cls) or extensions.setdefault(cls, cls(script))
        return scheduler

    async def collect(self, lane: Lane, debt: Debt) -> None:
        if lane in self.runs and debt.kind != GATE:
            return
        if debt.kind == TURN:
            await self._take_over(lane, debt)
        elif debt.kind == GATE:
            self._expire(lane, debt)
        elif debt.key != next(iter(lane.session.owed(INPUT))):
            # One look serves for all of a session's inputs.
            return
        if not lane.tenure.is_valid():
            await lane.wait_to_begin(lane.tenure.until_valid())
        self._advance(lane)

    def _advance(self, lane: Lane) -> None:
        """Start the session's next work, if it is free to and has a seat."""
        session = lane.session
        while lane.tenure.open and lane not in self.runs and TURN not in session.debts and INPUT in session.debts:
            if GATE in session.debts:
                return _let_go(lane)
            debt = session.owed(INPUT)[min(session.owed(INPUT))]
            work = work_of(debt)
            if step := self._step_for(lane, debt, work):
                tier, suspects = tier_of(work.deaths), lane.tenure.engine.suspect_slots
                if tier and not suspects.try_take():
                    lane.tenure.serve(_wake_after_lone_suspects(lane.tenure, session.id))
                elif self._seats.take(lane, tier):
                    return self._start(lane, debt, work, step)
                elif tier:
                    suspects.give()
                return _let_go(lane)
        return None

    def _step_for(self, lane: Lane, debt: Debt, work: Work) -> Step | None:
        """What to run. If this deploy has nothing that may, the turn is ended instead."""
        if work.gate is None:
            step = self._script.turn
        elif handler := self._script.gates.get(work.gate.name):
            step = handler.step
        else:
            events.stage_failure(lane, debt, GateRemovedError(work.gate.name).to_wire())
            return None
        if work.attempt > 1 and not step.repeatable:
            _abandon(lane, debt)
            return None
        return step

    def _start(self, lane: Lane, debt: Debt, work: Work, step: Step) -> None:
        work.epoch, work.repeatable = lane.tenure.epoch, step.repeatable
        run = self.runs[lane] = Run(lane, self._script, step, work)
        changes = Changes()
        # The command itself is written again only if it may be needed again.
        kept = work if step.repeatable else replace(work, envelope=replace(work.envelope, raw=None))
        events.started(changes, debt, kept)
        lane.stage(changes, work.cause, work.envelope.trace)
        lane.run_beside(run.supervise()).add_done_callback(partial(self._ended, lane, tier_of(work.deaths)))

    def _ended(self, lane: Lane, tier: int, _task: object) -> None:
        del self.runs[lane]
        if tier:
            lane.tenure.engine.suspect_slots.give()
        self._seats.give(tier)
        if INPUT in lane.session.debts:
            lane.wake()
        elif GATE in lane.session.debts:
            _let_go(lane)

    async def _take_over(self, lane: Lane, debt: Debt) -> None:
        tenure, work = lane.tenure, work_of(debt)
        if not work.repeatable:
            return _abandon(lane, debt)
        work.deaths += await tenure.read(tenure.engine.journal.ended_in_crash, tenure.partition, work.epoch)
        if work.deaths >= DEATHS_MAX:
            error = TurnKilledWorkersError(work.deaths)
            log.error("The turn for command %r of session %r is given up. %s", work.command_id, lane.session.id, error)
            return events.stage_failure(lane, debt, error.to_wire())
        work.attempt += 1
        changes = Changes()
        changes.debts = {(TURN, ""): None, (INPUT, RESUMING): work.debt(INPUT, RESUMING)}
        return events.stage_for(lane, debt, changes)

    def _expire(self, lane: Lane, debt: Debt) -> None:
        gate, changes = gate_of(debt), Changes()
        handler = self._script.gates.get(gate.name)
        if handler is None:
            # It may have had an `on_expiry`, so this must not pass for an ordinary expiry.
            log.warning(
                "The gate %r of session %r expired, and the app has no handler for it.", gate.name, lane.session.id
            )
            events.interrupted(changes, lane.session, debt, "gate_removed", "expired")
        elif handler.on_expiry is None:
            events.interrupted(changes, lane.session, debt, "gate_expired", "expired")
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
            changes.debts[INPUT, RESUMING] = work.debt(INPUT, RESUMING)
        events.stage_for(lane, debt, changes)


def _abandon(lane: Lane, debt: Debt) -> None:
    changes = Changes()
    events.interrupted(changes, lane.session, debt, "takeover")
    events.stage_for(lane, debt, changes)


async def _wake_after_lone_suspects(tenure: Tenure, session_id: str) -> None:
    await tenure.engine.suspect_slots.take()
    tenure.engine.suspect_slots.give()
    (await tenure.residents.lane(session_id)).wake()


def _let_go(lane: Lane) -> None:
    """Drop a session that waits from memory, as soon as the journal has all of it."""
    if lane.tenure.open:
        lane.tenure.serve(_evict(lane))


async def _evict(lane: Lane) -> None:
    tenure = lane.tenure
    if tenure.is_unwritten(lane.session.key):
        await tenure.barrier()
    tenure.residents.evict(lane)
