"""Run by `make test-collector`. Its name keeps it out of the default run."""

from tests.collector import collector
from tests.telemetry.crash import follow_an_order_through_a_crash


async def test_the_trace_passes_through_a_real_collector(rig, receiver, monkeypatch):
    with collector(export_to=receiver.url) as endpoint:
        await follow_an_order_through_a_crash(rig, receiver, endpoint, monkeypatch)
