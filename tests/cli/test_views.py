"""The commands that only look, and the reader, on what a real run left."""

import asyncio
import json
from uuid import uuid4

import pytest

from onceward import Reader
from onceward.errors import SetupError
from onceward.inspect import queries
from onceward_contracts import ValidationError
from onceward_contracts.wire import CommandKeys
from onceward_journal import open_journal
from onceward_journal.views import throughput
from tests.cli.site import ODD_ID, TRACE_ID, is_inert
from tests.servers import free_port

QUOTED_ID = json.dumps(ODD_ID)


def ids(commands):
    return [command["command_id"] for command in commands]


def test_status_says_plainly_that_no_worker_is_alive(past):
    overview = past.json("status", status=1)
    assert overview["alerts"] == ["No worker is alive.", "Commands in doubt: 1.", "Held sessions: 1."]
    assert [(each["epoch"], each["is_live"]) for each in overview["partitions"]] == [(2, False), (2, False)]
    assert [overview[name] for name in ("doubts", "held", "parked", "gates")] == [1, 1, 1, 1]
    # The command that was cut short has no answer, so its offset is not committed.
    assert overview["lag"] >= 1
    text = past.run("status", bootstrap=None).stdout
    assert "! No worker is alive." in text and "Lag: unknown" in text and "released" in text and "1 doubt" in text


def test_status_shows_the_journal_when_the_broker_is_down(past):
    overview = past.json("status", status=1, bootstrap=f"127.0.0.1:{free_port()}")
    assert overview["doubts"] == 1 and overview["lag"] is None
    assert overview["alerts"][-1].startswith("The lag is unknown.")


def test_a_timeline_crosses_epochs(past):
    timeline = past.json("show", "parcel", "ship")
    assert [(each["epoch"], each["what"]) for each in timeline["moments"]] == [
        (1, "lease"),
        (1, "prefix"),
        (1, "attempt"),
        (2, "lease"),
        (2, "disposition"),
        (2, "event"),
    ]
    command = timeline["command"]
    assert (command["disposition_kind"], command["basis"], command["trace_id"]) == (
        "not_applied",
        "reconcile",
        TRACE_ID,
    )
    text = past.run("show", "parcel", "ship").stdout
    assert all(part in text for part in ("not_applied", "reconcile", TRACE_ID, "not_shipped", '{"to": "Oslo"}'))


@pytest.mark.parametrize(
    ("session_id", "command_id", "standing", "holds"),
    [
        ("busy", "c7", "applied", False),
        ("declined", "pay", "refused", False),
        ("doubtful", "pay", "in_doubt", True),
        ("doubtful", "next", "parked", False),
        ("waiting", "pay", "retrying", True),
        ("cut", "pay", "running", False),
        ("held", "room", "applied", True),
    ],
)
def test_show_and_the_reader_tell_where_a_command_stands(past, session_id, command_id, standing, holds):
    async def read():
        async with Reader(past.name, journal=past.journal) as reader:
            return await reader.command(session_id, command_id)

    view = asyncio.run(read())
    assert (view.standing, view.holds_session) == (standing, holds)
    facts = [line.split() for line in past.run("show", session_id, command_id).stdout.splitlines()]
    assert ["status", standing] in facts and (["session", "waits", "yes"] in facts) == holds


def test_show_a_session(past):
    session = past.json("show", "busy", "--limit", "3")
    assert (session["state"], ids(session["commands"])) == ({"count": 30}, ["c29", "c28", "c27"])
    assert session["has_more"]
    text = past.run("show", "doubtful").stdout
    assert "in_doubt" in text and "1 parked" in text
    assert "Refund [b]40[/b] EUR?" in past.run("show", "chat").stdout
    assert "on_settled" in past.run("show", "held").stdout


@pytest.mark.parametrize("names", [["nobody"], ["busy", "c30"], ["doubtful", "other"]])
def test_show_exits_1_for_what_the_journal_lacks(past, names):
    assert past.json("show", *names, status=1) is None
    assert "may still be in Kafka" in past.run("show", *names).stderr


def test_odd_ids_stay_text_and_can_be_named_as_they_are_printed(past):
    listed = past.run("commands", "--session", QUOTED_ID, "--quoted").stdout
    assert listed.splitlines()[1].split()[1:3] == [QUOTED_ID, QUOTED_ID]
    for arguments in (["show", QUOTED_ID], ["show", QUOTED_ID, QUOTED_ID], ["search", QUOTED_ID]):
        for form in ([], ["--json"]):
            result = past.run(*arguments, "--quoted", *form)
            assert result.exit_code == 0 and is_inert(result.stdout) and "[red]a[/]" in result.stdout
    assert past.json("show", QUOTED_ID, QUOTED_ID, "--quoted")["command"]["result"] == {"note": ODD_ID}
    assert past.run("show", QUOTED_ID).exit_code == 1


def test_commands_filters(past):
    everything = past.json("commands")
    assert len(everything) == 38 and everything[0]["command_id"] == "after"
    assert ids(past.json("commands", "--disposition", "not_applied")) == ["ship"]
    assert ids(past.json("commands", "--kind", "charge", "--disposition", "refused")) == ["pay"]
    assert ids(past.json("commands", "--session", "parcel")) == ["after", "ship", "before"]
    assert ids(past.json("commands", "--session", "parcel", "--kind", "count")) == ["after", "before"]
    assert len(past.json("commands", "--since", "1d")) == 38
    assert past.json("commands", "--before", "2001-01-01T00:00:00+02:00") == []
    result = past.run("commands", "--limit", "2")
    assert len(result.stdout.splitlines()) == 3 and "more than these 2" in result.stderr


def test_a_filter_reads_past_a_sessions_first_page(past):
    assert [view.command_id for view in past.ask(queries.commands, session_id="parcel", kind="ship", limit=1)] == [
        "ship"
    ]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["commands", "--since", "yesterday"], "--since takes a time"),
        (["commands", "--before", "2030-01-01T09:00"], "--before takes a time"),
        (["show", ""], "session_id"),
        (["show", "\udcff"], "session_id"),
        (["show", '"open', "--quoted"], "must be a JSON string"),
    ],
)
def test_bad_arguments_are_named(past, arguments, complaint):
    result = past.run(*arguments)
    assert result.exit_code == 2 and complaint in result.stderr


def test_open_work_is_listed(past):
    (doubt,) = past.json("doubts")
    assert (doubt["session_id"], doubt["error"]["code"]) == ("doubtful", "HANDLER_FAILED")
    assert doubt["runtime_command_id"] in past.run("doubts").stdout
    for narrower in (["--kind", "ship"], ["--session", "busy"], ["--before", "1d"]):
        assert past.json("doubts", *narrower) == []
    assert [(hold["session_id"], hold["error"]["code"]) for hold in past.json("held")] == [
        ("held", "ON_SETTLED_FAILED")
    ]
    assert [(gate["session_id"], gate["name"]) for gate in past.json("gates")] == [("chat", "refund")]


def test_search(past):
    assert past.json("search", "d")["sessions"] == ["declined", "doubtful"]
    assert {each["session_id"] for each in past.json("search", "pay")["commands"]} == {
        *("declined", "doubtful", "waiting", "cut")
    }
    assert ids(past.json("search", CommandKeys(past.name, "busy").of("c3").upper())["commands"]) == ["c3"]
    assert past.json("search", "%", status=1) == {"sessions": [], "commands": [], "commands_searched": 38}


def test_throughput_counts_each_command_once_and_admits_an_estimate(past, monkeypatch):
    buckets = past.ask(queries.throughput)
    assert sum(sum(bucket.counts.values()) for bucket in buckets) == 38
    assert len(buckets) == 60 and not any(bucket.is_estimate for bucket in buckets)
    monkeypatch.setattr(throughput, "BLOCKS_PER_SAMPLE", 1)
    [(counts, is_estimate)] = past.ask(throughput.by_step, range(0, 2**62, 2**61))
    assert is_estimate and sum(counts.values()) > 1


@pytest.mark.parametrize("is_sqlite", [True, False])
async def test_a_busy_step_neither_hides_nor_multiplies_its_refusals(
    is_sqlite, postgres, tmp_path, app_name, monkeypatch
):
    monkeypatch.setattr(throughput, "BLOCKS_PER_SAMPLE", 4)
    journal = await open_journal(f"sqlite:///{tmp_path}/journal.db" if is_sqlite else postgres, app_name)
    try:
        for at_ms in range(60):
            await journal.driver.query(
                "INSERT INTO journal.blocks VALUES ($1, $1, 'charge', $2, 1, '', '')",
                at_ms,
                "refused" if at_ms in (0, 38, 39) or at_ms >= 40 else "applied",
            )

        async def refusals():
            return [counts.get("refused") for counts, _ in await throughput.by_step(journal, range(0, 81, 20))]

        assert await refusals() == [1, 2, 20, None]
        # Beyond the limit on counting, the estimate stands.
        monkeypatch.setattr(throughput, "UNUSUAL_BLOCKS_MAX", 3)
        assert await refusals() == [5, None, 20, None]
    finally:
        await journal.close()


def test_tail(past):
    def lines(*arguments):
        return past.run("tail", *arguments).stdout.splitlines()

    answers = [json.loads(line) for line in lines("--session", "parcel", "--no-follow", "--json")]
    assert list(dict.fromkeys(ids(answers))) == ["before", "ship", "after"]
    assert [line.split()[3:] for line in lines("--events", "--session", "busy", "--since", "1d", "--count", "2")] == [
        ["counted", "0"],
        ["counted", "1"],
    ]
    text = "\n".join(lines("--no-follow"))
    assert is_inert(text) and QUOTED_ID in text and "The card was declined. [DECLINED]" in text


async def test_the_reader_gives_state_and_gates(past):
    reader = Reader(past.name, journal=past.journal)
    async with reader:
        assert await asyncio.gather(reader.state("busy"), reader.state("nobody")) == [{"count": 30}, {}]
        (gate,) = await reader.gates("chat")
        assert (gate.name, gate.actions, gate.data) == ("refund", ["approve", "deny"], {"cents": 4000})
        assert gate.expires_ms > gate.opened_ms
        assert await reader.gates("busy") == []
        assert (await reader.command(ODD_ID, ODD_ID)).result == {"note": ODD_ID}
        assert await reader.command("busy", uuid4()) is None
        with pytest.raises(ValidationError):
            await reader.state("s" * 257)
    with pytest.raises(SetupError, match="not open"):
        await reader.state("busy")
