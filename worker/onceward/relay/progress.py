"""How far each partition of the source has been relayed, and whether its failures are to be believed.

A few records that fail are bad records. A long run of them may be a bad decoder, so the run is held: nothing of
it is rejected or committed, while reading goes on ahead. A later record that decodes to a command clears the
decoder, and the partition is read again from the start of the run. Nothing here does I/O.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .decoding import Decoded

HOLD_AFTER = 10


@dataclass(slots=True)
class Cursor:
    # All before this offset is on the app's topics, or was skipped.
    done: int
    failures_in_a_row: int = 0
    # The first failure of the run that is held.
    held: Decoded | None = None
    # Failures before this offset are the records' own.
    trusted_to: int = 0
    resume_at: float = 0


@dataclass(slots=True)
class Step:
    """Publish the messages, and only then move the cursors to `done`. `seeks` are positions to go back to."""

    passed: list[Decoded] = field(default_factory=list)
    done: dict[int, int] = field(default_factory=dict)
    seeks: dict[int, int] = field(default_factory=dict)


class Progress:
    def __init__(self) -> None:
        self.cursors: dict[int, Cursor] = {}
        # Over all partitions, since a thin backlog may have only a few records on each.
        self._failures_in_a_row = 0

    def plan(self, batches: Mapping[int, Sequence[Decoded]], positions: Mapping[int, int], now: float) -> Step:
        """`positions` are the offsets that follow the batches."""
        step = Step()
        suspects = {partition: self._count(self.cursors[partition], batch) for partition, batch in batches.items()}
        works = any(each.is_command for batch in batches.values() for each in batch)
        self._failures_in_a_row = 0 if works else self._failures_in_a_row + sum(map(len, suspects.values()))

        for partition, batch in batches.items():
            cursor, end = self.cursors[partition], positions[partition]
            if batch and (wait := batch[-1].retry_after) is not None:
                end = step.seeks[partition] = batch[-1].record.offset
                cursor.resume_at = now + wait
            if cursor.held is not None:
                if commands := [each.record.offset for each in batch if each.is_command]:
                    self.release(partition, commands[-1], step)
                continue
            if suspects[partition] and self._doubts_decoder(cursor):
                cursor.held = suspects[partition][0]
                end = cursor.held.record.offset
            step.passed += [each for each in batch if each.record.offset < end]
            step.done[partition] = end

        for partition, cursor in self.cursors.items():
            if cursor.held is not None and not self._doubts_decoder(cursor):
                self.release(partition, step.seeks.get(partition, positions[partition]), step)
        return step

    def release(self, partition: int, trusted_to: int, step: Step) -> None:
        cursor = self.cursors[partition]
        cursor.held, cursor.failures_in_a_row, cursor.trusted_to = None, 0, trusted_to
        step.seeks[partition] = cursor.done

    def _count(self, cursor: Cursor, batch: Sequence[Decoded]) -> list[Decoded]:
        """The failures that no later command vouches for. A skip shows nothing: a bad decoder skips too."""
        suspects: list[Decoded] = []
        for each in batch:
            if each.is_command:
                suspects, cursor.failures_in_a_row = [], 0
            elif each.failure is not None and each.record.offset >= cursor.trusted_to:
                suspects.append(each)
                cursor.failures_in_a_row += 1
        return suspects

    def _doubts_decoder(self, cursor: Cursor) -> bool:
        return max(cursor.failures_in_a_row, self._failures_in_a_row) >= HOLD_AFTER
