"""`onceward verify` passes what real workers write, and names each way in which that is then spoiled."""

import asyncio

import pytest
from msgspec.structs import replace

from onceward.inspect import verify as verifier
from onceward_contracts.records import Attempt, Record, pack, unpack
from onceward_contracts.wire import CommandKeys
from onceward_journal import audit
from tests.ops.site import ODD_ID, is_inert

TABLES = ("commands", "events", "fences", "debts", "sessions", "meta")


@pytest.fixture
def spoiled(past):
    """The shared journal, put back afterwards."""

    async def run(journal, *templates):
        for table in TABLES:
            for template in templates:
                await journal.driver.query(template.format(f"journal.{table}"))

    past.ask(run, "CREATE TABLE {0}_saved AS SELECT * FROM {0}")
    yield past
    past.ask(run, "DELETE FROM {0}", "INSERT INTO {0} SELECT * FROM {0}_saved", "DROP TABLE {0}_saved")


def stored(site, session_id, command_id):
    key = CommandKeys(site.name, session_id).of(command_id)
    ((body,),) = site.sql("SELECT record FROM journal.commands WHERE key = $1", key)
    return key, unpack(body, Record)


def rewrite(site, session_id, command_id, **changes):
    key, record = stored(site, session_id, command_id)
    site.sql("UPDATE journal.commands SET record = $2 WHERE key = $1", key, pack(replace(record, **changes)))


def rewrite_doubt(site, **changes):
    ((body,),) = site.sql("SELECT body FROM journal.debts WHERE kind = 'doubt'")
    site.sql("UPDATE journal.debts SET body = $1 WHERE kind = 'doubt'", pack(replace(unpack(body, Attempt), **changes)))


def second_record(site):
    key, record = stored(site, "busy", "c1")
    site.sql(
        "INSERT INTO journal.commands VALUES ($1, $2, $3)", key[:-4] + "0000", record.prefix_sequence, pack(record)
    )


def doubt_of_a_finished_command(site):
    key, record = stored(site, "declined", "pay")
    ((body,),) = site.sql("SELECT body FROM journal.debts WHERE kind = 'doubt'")
    attempt = replace(unpack(body, Attempt), key=key, runtime_id=key)
    attempt.envelope.raw = record.raw
    site.sql("INSERT INTO journal.debts VALUES ($1, 'doubt', $2, 0, $3, 0, true, 0)", b"declined", key, pack(attempt))


def sql(statement, *arguments):
    return lambda site: site.sql(statement, *arguments)


SPOILERS = {
    "a second record": (second_record, "ONE_DISPOSITION", "busy"),
    "an open attempt beside a disposition": (doubt_of_a_finished_command, "ONE_DISPOSITION", "declined"),
    "another kind": (lambda site: rewrite(site, "large", "large", kind="charge"), "MAPPING", "large"),
    "another runtime id": (lambda site: rewrite(site, "busy", "c2", runtime_id="1" * 32), "MAPPING", "busy"),
    "an open attempt of another kind": (lambda site: rewrite_doubt(site, kind="ship"), "MAPPING", "doubtful"),
    "an epoch with no fence": (
        lambda site: rewrite(site, "declined", "pay", lease_epoch=9, attempt_epoch=9),
        "EPOCH_NOT_GRANTED",
        "declined",
    ),
    "an attempt with no fence": (lambda site: rewrite_doubt(site, epoch=9), "EPOCH_NOT_GRANTED", "doubtful"),
    "an event with no fence": (
        sql("UPDATE journal.events SET epoch = 9 WHERE session_id = $1 AND epoch = 2", b"parcel"),
        {"EPOCH_NOT_GRANTED", "EPOCH_FELL"},
        "parcel",
    ),
    "a command of a superseded holder": (
        lambda site: rewrite(site, "parcel", "after", lease_epoch=1, attempt_epoch=1),
        "EPOCH_FELL",
        "parcel",
    ),
    "an event of a superseded holder": (
        sql("UPDATE journal.events SET epoch = 2 WHERE session_id = $1 AND sequence < 4", b"busy"),
        "EPOCH_FELL",
        "busy",
    ),
    "a closure by the attempt's own epoch": (
        lambda site: rewrite(site, "declined", "pay", disposition="not_applied"),
        "EPOCH_RULE",
        "declined",
    ),
    "a successor that applies an old attempt": (
        lambda site: rewrite(site, "parcel", "ship", disposition="applied"),
        "EPOCH_RULE",
        "parcel",
    ),
    "an effect under a closure": (
        sql("UPDATE journal.events SET is_effect = true WHERE NOT is_effect"),
        "EFFECT_UNDER_CLOSURE",
        "parcel",
    ),
    "an ending before its prefix": (lambda site: rewrite(site, "busy", "c5", sequence=1), "SEQUENCE", "busy"),
    "a session set back": (
        sql("UPDATE journal.sessions SET sequence = 3 WHERE session_id = $1", b"busy"),
        "SEQUENCE",
        "busy",
    ),
    "a lost session": (sql("DELETE FROM journal.sessions WHERE session_id = $1", b"busy"), "LOST_RECORD", "busy"),
    "a lost command": (sql("DELETE FROM journal.commands WHERE length(record) > 20000"), "LOST_RECORD", None),
    "a torn record": (
        sql("UPDATE journal.commands SET record = substr(record, 1, 9) WHERE length(record) > 20000"),
        "UNREADABLE",
        None,
    ),
    "a torn prefix": (lambda site: rewrite(site, "busy", "c3", raw=b"{"), "UNREADABLE", "busy"),
    "a torn attempt": (sql("UPDATE journal.debts SET body = $1 WHERE kind = 'retry'", b"?"), "UNREADABLE", "waiting"),
}


def test_a_real_run_is_clean(past):
    report = past.json("verify")
    assert report["clean"] and report["breaches"] == []
    assert report["dispositions"] == {"applied": 36, "refused": 1, "not_applied": 1}
    assert (report["commands"], report["sessions"], report["open_attempts"]) == (38, 7, 3)
    assert "No breach." in past.run("verify").stdout


@pytest.mark.parametrize("name", SPOILERS)
def test_each_rule_fires_whatever_the_size_of_a_page(spoiled, name, monkeypatch):
    spoil, rules, session_id = SPOILERS[name]
    spoil(spoiled)
    report = spoiled.json("verify", status=1)
    assert report["by_rule"].keys() == ({rules} if isinstance(rules, str) else rules)
    assert {breach["session_id"] for breach in report["breaches"]} == {session_id}

    monkeypatch.setattr(audit, "PAGE_ROWS", 7)
    monkeypatch.setattr(audit, "LARGE_PER_PAGE", 3)
    monkeypatch.setattr(audit, "SMALL_BYTES", 250)
    paged = spoiled.ask(verifier.verify)
    assert (paged.by_rule, paged.commands, paged.sessions) == (
        report["by_rule"],
        report["commands"],
        report["sessions"],
    )


def test_breaches_are_all_counted_and_stay_text(spoiled, monkeypatch):
    monkeypatch.setattr(verifier, "BREACHES_LISTED", 1)
    rewrite(spoiled, ODD_ID, ODD_ID, kind="\x1b[2J", sequence=0)
    result = spoiled.run("verify")
    assert result.exit_code == 1 and is_inert(result.stdout)
    assert "[red]a[/]" in result.stdout and "Breaches: 2. The first 1 are listed." in result.stdout


def test_a_session_that_retention_took_before_its_last_commands_is_no_breach(spoiled):
    spoiled.sql("UPDATE journal.meta SET sequence_floor = 1000")
    spoiled.sql("DELETE FROM journal.sessions WHERE session_id = $1", b"busy")
    # This one came back on a partition that has had no second epoch.
    spoiled.sql("UPDATE journal.sessions SET partition = 7, sequence = 1000 WHERE session_id = $1", b"parcel")
    assert spoiled.json("verify")["clean"]
    rewrite(spoiled, "declined", "pay", lease_epoch=9, attempt_epoch=9)
    assert spoiled.json("verify", status=1)["by_rule"] == {"EPOCH_NOT_GRANTED": 1}


def test_it_finds_nothing_wrong_with_a_journal_that_is_being_written(site, monkeypatch):
    monkeypatch.setattr(audit, "PAGE_ROWS", 50)

    async def verify_until_all_are_settled(journal):
        commands = [(f"s{n % 40}", f"c{n}", "charge" if n % 2 else "count", n) for n in range(1500)]
        sending = asyncio.create_task(asyncio.to_thread(site.send, *commands))
        reports = [await verifier.verify(journal)]
        while reports[-1].commands < len(commands):
            reports.append(await verifier.verify(journal))
        await sending
        return reports

    with site.working():
        reports = site.ask(verify_until_all_are_settled)
    assert [breach for report in reports for breach in report.breaches] == []


def test_a_journal_that_is_not_there_is_not_clean_and_is_not_created(site, tmp_path):
    result = site.run("verify", journal=f"sqlite:///{tmp_path}/none.db")
    assert result.exit_code == 2 and "does not exist" in result.stderr
    assert not (tmp_path / "none.db").exists()
