"""Deals with the deliveries that get no further than the journal."""

from onceward_contracts import answers
from onceward_contracts.problem import OncewardError
from onceward_contracts.records import Attempt, Record
from onceward_contracts.rules import admit

from ..delivery import Delivery
from ..handlers import Handler
from ..lane import Lane
from .parts import Parts


class Admission:
    def __init__(self, parts: Parts) -> None:
        self._writer = parts.writer
        self._entries = parts.entries

    def answers(self, lane: Lane, delivery: Delivery, handler: Handler | None) -> bool:
        """Forward, park or reject the delivery, or answer it as a repeat. False if it is a command to run now."""
        session, envelope = lane.session, delivery.envelope
        if session.home != self._writer.ownership.partition:
            commit = self._writer.staging()
            commit.publish(session, answers.forward(session.key, envelope, session.home))
            lane.finish(commit, delivery, None)
            return True
        if not session.pending and self._entries.records[delivery.index_key] is None:
            return False
        may_pass = delivery.parked_as is not None or (handler is not None and handler.urgent)
        found = self._entries.record(delivery.index_key)
        try:
            known = admit.by_journal(session, delivery.command, envelope, delivery.key, found, may_pass)
        except OncewardError as error:
            self.reject(lane, delivery, error)
            return True
        if known is None:
            return False
        commit = self._writer.staging()
        if isinstance(known, Record):
            commit.repeat(session, known, envelope)
        elif isinstance(known, Attempt):
            commit.announce_doubt(session, known, envelope)
        else:
            commit.park(session, envelope, self._writer.now_ms())
            known = None
        lane.finish(commit, delivery, known, duplicate=known is not None)
        return True

    def reject(self, lane: Lane, delivery: Delivery, error: OncewardError) -> None:
        commit = self._writer.staging()
        commit.reject(lane.session, delivery.envelope, error.to_wire())
        lane.finish(commit, delivery, error)
