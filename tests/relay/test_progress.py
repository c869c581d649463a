"""When failures are the records' own, and when they are held against the decoder."""

from hypothesis import given
from hypothesis import strategies as st

from onceward import SourceRecord
from onceward.relay.decoding import Decoded
from onceward.relay.progress import HOLD_AFTER, Cursor, Progress


class Topic:
    """Each partition is a text: `c` decodes to a command, `x` fails, and `.` is skipped."""

    def __init__(self, *partitions, batch=1000):
        self.partitions = list(partitions)
        self.batch = batch
        self.progress = Progress()
        self.progress.cursors = {number: Cursor(0) for number in range(len(partitions))}
        self.positions = dict.fromkeys(self.progress.cursors, 0)
        self.passed = [[] for _ in partitions]

    def relay(self):
        while batches := {number: batch for number in self.positions if (batch := self._read(number))}:
            step = self.progress.plan(batches, self.positions, 0)
            for each in step.passed:
                self.passed[each.record.partition].append(each.record.offset)
            for number, offset in step.done.items():
                self.progress.cursors[number].done = offset
            self.positions |= step.seeks
        return [cursor.done for cursor in self.progress.cursors.values()]

    def _read(self, number):
        start = self.positions[number]
        marks = self.partitions[number][start : start + self.batch]
        self.positions[number] += len(marks)
        return [
            Decoded(
                SourceRecord(b"", partition=number, offset=at), (), mark == "c", KeyError() if mark == "x" else None
            )
            for at, mark in enumerate(marks, start)
        ]


def test_a_thin_backlog_is_held_too_until_any_partition_clears_the_decoder():
    topic = Topic(*["xx"] * HOLD_AFTER)
    assert topic.relay() == [0] * HOLD_AFTER
    topic.partitions[0] += "c"
    assert topic.relay() == [3] + [2] * (HOLD_AFTER - 1)


def test_a_partition_whose_format_changed_is_held_while_the_others_go_on():
    assert Topic("cc" + "x." * HOLD_AFTER, "cxc").relay() == [2, 3]


def test_a_trickle_loses_fewer_records_than_the_limit():
    assert Topic("x" * 100, batch=1).relay() == [HOLD_AFTER - 1]


runs = st.lists(st.tuples(st.sampled_from("cx."), st.integers(1, 2 * HOLD_AFTER)), max_size=6)


@given(st.lists(runs, min_size=1, max_size=3), st.integers(1, 40))
def test_all_below_an_offset_has_passed_once_and_no_command_is_ever_held(partitions, batch):
    texts = ["".join(mark * count for mark, count in each) for each in partitions]
    topic = Topic(*texts, batch=batch)
    for text, done, passed in zip(texts, topic.relay(), topic.passed, strict=True):
        assert passed == list(range(done))
        assert "c" not in text[done:]
