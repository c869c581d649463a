import json

import pytest

from onceward_journal import views
from tests.cli.site import ODD_ID, TRACE_ID, Site, until


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def past(request, kafka, tmp_path_factory):
    """What two epochs of a real worker left behind, on each journal. No worker is alive, and tests only read it."""
    folder = tmp_path_factory.mktemp("past")
    url = f"sqlite:///{folder}/journal.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    site = Site(kafka, url, folder)
    with site.working():
        site.send(
            *(("busy", f"c{number}", "count", number) for number in range(30)),
            (ODD_ID, ODD_ID, "count", {"note": ODD_ID}),
            ("large", "large", "count", "x" * 20_000),
            ("declined", "pay", "charge", "decline"),
            ("doubtful", "pay", "charge", "unknown"),
            ("doubtful", "next", "count", 1),
            ("waiting", "pay", "charge", "later"),
            ("held", "room", "book", None),
            ("parcel", "before", "count", 1),
        )
        traced = [("traceparent", f"00-{TRACE_ID}-b7ad6b7169203331-01")]
        site.send(("parcel", "ship", "ship", {"to": "Oslo"}), headers=traced)
        ask = {"session_id": "chat", "command_id": "ask", "command_kind": "input", "blocks": [{"type": "text"}]}
        site.produce([{"key": "chat", "value": json.dumps(ask)}])
        until(lambda: site.runs["parcel", "ship"])
        pending = "SELECT count(*) FROM journal.pending WHERE kind IN ('doubt', 'parked', 'retry', 'hold', 'gate')"
        until(lambda: site.sql(pending) == [(5,)] and site.sql("SELECT count(*) FROM journal.keys") == [(36,)])
    with site.working():
        site.send(("parcel", "after", "count", 2), ("cut", "pay", "charge", "hang"))
        site.until_stands("parcel", "after", "applied")
        until(lambda: site.runs["cut", "pay"] and not site.ask(views.outbox_counts))
    return site


@pytest.fixture
def site(kafka, postgres, tmp_path):
    """Fresh topics, and no journal yet."""
    return Site(kafka, postgres, tmp_path)


@pytest.fixture(scope="module")
def live(kafka, postgres, tmp_path_factory):
    """A running worker, shared by a module's tests. Each uses sessions of its own."""
    site = Site(kafka, postgres, tmp_path_factory.mktemp("live"))
    with site.working():
        yield site
