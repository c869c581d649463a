"""The guards that stand before every `not_applied`."""

from uuid import UUID

from ..commands import Closure, ClosureResult, CommandDisposition, DispositionKind, EffectScan
from ..errors import NIL_UUID, ClosureNotAuthorizedError, EnduringEffectError, MappingConflictError
from ..records import Attempt, Record


def closure_of(attempt: Attempt) -> Closure:
    return Closure(attempt.command_id, UUID(attempt.runtime_id), attempt.kind, attempt.attempt_id or "-", attempt.epoch)


def disposition_of(record: Record) -> CommandDisposition | None:
    if record.disposition is None:
        return None
    return CommandDisposition(
        record.command_id,
        UUID(record.runtime_id),
        record.kind,
        record.lease_epoch,
        record.attempt_id or "",
        record.attempt_epoch,
        DispositionKind(record.disposition),
    )


def scan(found: Record | Attempt | None, event_sequence: int, vouched: bool = False) -> EffectScan:
    """Gather the facts. `vouched` is set when a hook or an operator has ruled out outside work."""
    if found is None:
        return EffectScan(effect_found=event_sequence > 0, effect_sequence=event_sequence)
    prefix_sequence = found.prefix_sequence or 0
    disposition = disposition_of(found) if isinstance(found, Record) else None
    if isinstance(found, Record):
        possible = found.sequence if disposition is None else 0
    else:
        possible = prefix_sequence if found.may_have_effect and not vouched else 0
    effect_sequence = event_sequence or possible
    return EffectScan(
        prefix_sequence,
        UUID(found.runtime_id),
        found.kind,
        effect_sequence > 0,
        effect_sequence,
        found.sequence if isinstance(found, Record) and disposition else 0,
        disposition,
    )


def check_grant(closure: Closure, epoch: int, held: bool) -> None:
    if not held or epoch <= closure.attempt_journal_epoch:
        raise ClosureNotAuthorizedError(closure.attempt_id, closure.attempt_journal_epoch, epoch, held)


def check_evidence(closure: Closure, facts: EffectScan) -> ClosureResult | None:
    """Raises unless the journal proves the closure. A result means that there is nothing left to close."""
    offered = {"runtime_command_id": closure.runtime_command_id, "command_kind": closure.kind}
    durable = {"runtime_command_id": facts.durable_runtime_id, "command_kind": facts.durable_kind}
    if facts.durable_runtime_id != NIL_UUID and offered != durable:
        raise MappingConflictError(
            closure.command_id,
            closure.runtime_command_id,
            closure.kind,
            facts.prefix_sequence or facts.disposition_sequence,
            facts.durable_runtime_id,
            facts.durable_kind,
            [member for member in offered if offered[member] != durable[member]],
        )
    if earlier := facts.disposition:
        closed = (earlier.disposition, earlier.attempt_id, earlier.attempt_journal_epoch)
        repeated = closed == ("not_applied", closure.attempt_id, closure.attempt_journal_epoch)
        return ClosureResult(facts.disposition_sequence, False, None if repeated else earlier.disposition)
    check_no_effect(closure, facts)
    return None


def check_no_effect(closure: Closure, facts: EffectScan) -> None:
    if facts.effect_found:
        raise EnduringEffectError(
            closure.attempt_id,
            closure.command_id,
            closure.runtime_command_id,
            facts.prefix_sequence,
            facts.effect_sequence,
        )
