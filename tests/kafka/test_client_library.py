"""Faults inside the Kafka client, which it neither reports nor mends."""

import asyncio
import gc

import pytest
from aiokafka import TopicPartition, errors

from onceward.kafka.follow import fetcher, reader
from onceward.kafka.follow.reader import Reader
from onceward.telemetry import logs
from tests.chaos.scene import command
from tests.rig import eventually


def end_the_fetch_task(broker):
    broker.commands._consumer._fetcher._fetch_task.cancel()


def fetch_nothing_more(broker):
    broker.commands._consumer._fetcher._get_actions_per_node = lambda assignment: ([], {}, 1, False, [])


def end_the_coordination_task(broker):
    broker._membership._consumer._coordinator._coordination_task.cancel()


@pytest.mark.parametrize("fault", [end_the_fetch_task, fetch_nothing_more, end_the_coordination_task])
async def test_a_consumer_that_falls_silent_is_replaced(scene, workers, monkeypatch, fault):
    monkeypatch.setattr(reader, "CHECK_SECONDS", 0.3)
    await scene.send([command("s", "before")])
    # The member that is replaced cannot say goodbye, so its session has to run out.
    async with scene.worker_here(session_seconds=3):
        await scene.answers_to("before")
        broker = workers[0]._broker

        def consumers():
            return {broker.commands._consumer, broker._membership._consumer}

        await eventually(lambda: None not in consumers())
        broken = consumers()
        fault(broker)
        await eventually(lambda: consumers() != broken or not broker.commands._consumer._fetcher._in_flight)
        await scene.send([command("s", "after")])
        await scene.assert_sound(applied_min=2)
        await eventually(lambda: consumers() != broken)


async def test_a_producer_whose_sequence_is_refused_is_replaced_and_no_answer_is_lost(scene, workers, caplog):
    await scene.send([command(f"s{number}", "before") for number in range(40)])
    async with scene.worker_here():
        await scene.rig.read("events", at_least=40)
        sequences = workers[0]._broker.producer._producer._txn_manager
        # As when a batch expires unsent. The broker itself then answers with error 45.
        for partition in range(4):
            sequences.increment_sequence_number(TopicPartition(f"{scene.rig.name}.settlements", partition), 7)
        await scene.send([command(f"s{number}", "after") for number in range(40)])
        await scene.assert_sound(applied_min=80)
    assert "OutOfOrderSequenceNumber" in caplog.text


def waiting_objects() -> int:
    gc.collect()
    return sum(isinstance(each, asyncio.Future | asyncio.Timeout) for each in gc.get_objects())


async def test_idle_polls_leave_nothing_behind(scene, monkeypatch):
    polls, take = 0, Reader.take

    def counted(self, *arguments):
        nonlocal polls
        polls += 1
        return take(self, *arguments)

    monkeypatch.setattr(Reader, "take", counted)
    monkeypatch.setattr(fetcher, "POLL_SECONDS", 0.0001)
    await scene.send([command("s", "only")])
    async with scene.worker_here():
        await scene.answers_to("only")
        before, polls = waiting_objects(), 0
        await eventually(lambda: polls >= 1000)
        assert waiting_objects() < before + 200


async def test_a_request_that_fails_after_it_was_given_up_is_not_logged_as_an_error(caplog):
    gc.collect()
    caplog.clear()
    logs.configure()
    for error in (errors.NodeNotReadyError(), KeyError()):
        asyncio.get_running_loop().create_future().set_exception(error)
    gc.collect()
    assert [record.exc_info[0] for record in caplog.records if record.name == "asyncio"] == [KeyError]
