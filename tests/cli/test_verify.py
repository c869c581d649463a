"""`onceward verify` passes what real workers write, and names each way in which that is then spoiled."""

import asyncio

import pytest
import zstandard
from msgspec.structs import replace

from onceward.inspect import verify as verifier
from onceward.inspect.verify import index, trails
from onceward.inspect.verify import report as reporting
from onceward_contracts.blocks import IDS_PER_PARTITION, blocks_of, body_of, records_in
from onceward_contracts.records import Attempt, Prefix, pack, unpack
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal import audit
from onceward_journal.views import open_work
from onceward_journal.writes import BlockRow
from tests.cli.site import ODD_ID, is_inert

TABLES = ("blocks", "keys", "commits", "events", "fences", "pending", "sessions", "meta")


@pytest.fixture
def spoiled(past):
    """The shared journal, put back afterwards."""

    async def run(journal, *templates):
        exactly = "OVERRIDING SYSTEM VALUE" if journal.driver.has_transactions else ""
        for table in TABLES:
            for template in templates:
                await journal.driver.query(template.format(f"journal.{table}", exactly))

    past.ask(run, "CREATE TABLE {0}_saved AS SELECT * FROM {0}")
    yield past
    past.ask(run, "DELETE FROM {0}", "INSERT INTO {0} {1} SELECT * FROM {0}_saved", "DROP TABLE {0}_saved")


def key_of(site, session_id, command_id):
    stems = site.ask(lambda journal: journal.stems([session_id]))
    return index_key(stems[session_id], CommandKeys(site.name, session_id).of(command_id))


def block_of(site, session_id, command_id):
    """The id of the command's block, and its records by index key."""
    ((block,),) = site.sql("SELECT place >> 6 FROM journal.keys WHERE key = $1", key_of(site, session_id, command_id))
    keys = site.sql("SELECT CAST(key AS text) FROM journal.keys WHERE place >> 6 = $1 ORDER BY place", block)
    ((body,),) = site.sql("SELECT body FROM journal.blocks WHERE id = $1", block)
    return block, dict(zip([key for (key,) in keys], records_in(body, range(len(keys))), strict=True))


def stored(site, session_id, command_id):
    return block_of(site, session_id, command_id)[1][key_of(site, session_id, command_id)]


def write(site, partition, records):
    """Add sound blocks to a partition, whatever the records say."""

    async def run(journal):
        for key, record in records.items():
            (filled,) = blocks_of(record.kind, record.disposition, {key: record})
            block = BlockRow.of(await journal.next_block(partition), filled)
            await journal.driver.query("INSERT INTO journal.blocks VALUES ($1, 0, $2, $3, $4, $5, $6)", *block[:-1])
            await journal.driver.query("INSERT INTO journal.keys VALUES ($1, $2)", key, block.id * 64)

    site.ask(run)


def rewrite(site, session_id, command_id, **changes):
    block, records = block_of(site, session_id, command_id)
    key = key_of(site, session_id, command_id)
    site.sql("DELETE FROM journal.blocks WHERE id = $1", block)
    site.sql("DELETE FROM journal.keys WHERE place >> 6 = $1", block)
    write(site, block // IDS_PER_PARTITION, records | {key: replace(records[key], **changes)})


def rewrite_doubt(site, **changes):
    ((body,),) = site.sql("SELECT body FROM journal.pending WHERE kind = 'doubt'")
    site.sql(
        "UPDATE journal.pending SET body = $1 WHERE kind = 'doubt'", pack(replace(unpack(body, Attempt), **changes))
    )


def rewrite_light_prefix(site, **changes):
    for *commit, body in site.sql("SELECT partition, epoch, number, prefixes FROM journal.commits"):
        prefixes = unpack(body, list[Prefix]) if body else []
        for prefix in prefixes:
            prefix.attempt = pack(replace(unpack(prefix.attempt, Attempt), **changes))
        update = "UPDATE journal.commits SET prefixes = $4 WHERE partition = $1 AND epoch = $2 AND number = $3"
        site.sql(update, *commit, pack(prefixes))


def wrong_key(site):
    return key_of(site, "busy", "c1")[:-12] + "0" * 12


def second_record(site):
    write(site, site.ask(lambda journal: journal.home("busy")), {wrong_key(site): stored(site, "busy", "c1")})


def doubt_of_a_finished_command(site):
    key = CommandKeys(site.name, "declined").of("pay")
    ((body,),) = site.sql("SELECT body FROM journal.pending WHERE kind = 'doubt'")
    attempt = replace(unpack(body, Attempt), key=key, runtime_id=key)
    attempt.envelope.raw = stored(site, "declined", "pay").raw
    site.sql("INSERT INTO journal.pending VALUES ($1, 'doubt', $2, 0, $3, 0, true, 0)", b"declined", key, pack(attempt))


def torn_record(site):
    block, records = block_of(site, "large", "large")
    body = body_of([record.session_id if record.session_id == "large" else record for record in records.values()])
    site.sql("UPDATE journal.blocks SET body = $2 WHERE id = $1", block, body)


def vast_block(site):
    header = zstandard.FRAME_HEADER + b"\xe4" + (2**45).to_bytes(8, "little")
    site.sql("UPDATE journal.blocks SET body = $2 WHERE id = $1", block_of(site, "declined", "pay")[0], header)


def session_born_again(site):
    ((home, sequence),) = site.sql("SELECT partition, sequence FROM journal.sessions WHERE session_id = $1", b"busy")
    site.sql("DELETE FROM journal.sessions WHERE session_id = $1", b"busy")
    columns = "session_id, partition, sequence, touched_ms, state"
    site.sql(f"INSERT INTO journal.sessions ({columns}) VALUES ($1, $2, $3, 0, $4)", b"busy", home, sequence, b"")


def on_block(statement, session_id="declined", command_id="pay"):
    return lambda site: site.sql(f"{statement} WHERE id = $1", block_of(site, session_id, command_id)[0])


def on_key(statement):
    """`$1` is the key of a command, and `$2` a key that is no command's."""
    return lambda site: site.sql(statement, *(key_of(site, "busy", "c1"), wrong_key(site))[: 1 + ("$2" in statement)])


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
    "a session moved": (
        sql("UPDATE journal.sessions SET partition = 7 WHERE session_id = $1", b"busy"),
        "EPOCH_NOT_GRANTED",
        "busy",
    ),
    "a session under a new number": (session_born_again, "ONE_DISPOSITION", "busy"),
    "a lost command": (on_block("DELETE FROM journal.blocks", "large", "large"), "LOST_RECORD", None),
    "a lost last block": (on_block("DELETE FROM journal.blocks", "parcel", "after"), "LOST_RECORD", None),
    "every block lost": (sql("DELETE FROM journal.blocks"), "LOST_RECORD", None),
    "a lost key": (on_key("DELETE FROM journal.keys WHERE key = $1"), "ONE_DISPOSITION", "busy"),
    "a wrong key": (on_key("UPDATE journal.keys SET key = $2 WHERE key = $1"), "ONE_DISPOSITION", "busy"),
    "a key to another's record": (
        on_key("INSERT INTO journal.keys SELECT $2, place FROM journal.keys WHERE key = $1"),
        "ONE_DISPOSITION",
        "busy",
    ),
    "a key to an empty slot": (
        on_key("INSERT INTO journal.keys SELECT $2, place | 63 FROM journal.keys WHERE key = $1"),
        "LOST_RECORD",
        None,
    ),
    "a torn record": (torn_record, "UNREADABLE", None),
    "a torn block": (on_block("UPDATE journal.blocks SET body = substr(body, 1, 9)"), "UNREADABLE", None),
    "a block that claims a vast size": (vast_block, "UNREADABLE", None),
    "a block of another kind": (on_block("UPDATE journal.blocks SET kind = 'ship'"), "UNREADABLE", None),
    "a block of another disposition": (on_block("UPDATE journal.blocks SET disposition = ''"), "UNREADABLE", None),
    "a block without names": (on_block("UPDATE journal.blocks SET names = substr(names, 1, 1)"), "UNREADABLE", None),
    "a block that counts too many": (on_block("UPDATE journal.blocks SET count = 2000000000"), "UNREADABLE", None),
    "a light prefix of another kind": (lambda site: rewrite_light_prefix(site, kind="ship"), "MAPPING", "cut"),
    "a light prefix with no fence": (lambda site: rewrite_light_prefix(site, epoch=9), "EPOCH_NOT_GRANTED", "cut"),
    "torn light prefixes": (sql("UPDATE journal.commits SET prefixes = $1", b"?"), "UNREADABLE", None),
    "a torn prefix": (lambda site: rewrite(site, "busy", "c3", raw=b"{"), "UNREADABLE", "busy"),
    "a torn attempt": (sql("UPDATE journal.pending SET body = $1 WHERE kind = 'retry'", b"?"), "UNREADABLE", "waiting"),
}


def use_small_pages(monkeypatch, rows):
    monkeypatch.setattr(audit, "PAGE_ROWS", rows)
    monkeypatch.setattr(audit, "PAGE_BYTES", 100 * rows)
    monkeypatch.setattr(audit, "BODIES_PER_PAGE", 2)
    monkeypatch.setattr(open_work, "COMMITS_PER_PAGE", 1)
    monkeypatch.setattr(index, "RUNS_MAX", 3)
    monkeypatch.setattr(trails, "TRAILS_IN_MEMORY", 1)
    monkeypatch.setattr(trails, "FILES_PER_MERGE", 2)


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

    use_small_pages(monkeypatch, 7)
    paged = spoiled.ask(verifier.verify)
    assert (paged.by_rule, paged.commands, paged.sessions) == (
        report["by_rule"],
        report["commands"],
        report["sessions"],
    )


def test_breaches_are_all_counted_and_stay_text(spoiled, monkeypatch):
    monkeypatch.setattr(reporting, "BREACHES_LISTED", 1)
    rewrite(spoiled, ODD_ID, ODD_ID, kind="\x1b[2J", sequence=0)
    result = spoiled.run("verify")
    assert result.exit_code == 1 and is_inert(result.stdout)
    assert "[red]a[/]" in result.stdout and "Breaches: 2. The first 1 are listed." in result.stdout


def test_a_sessions_row_must_outlive_its_commands_whatever_retention_has_taken(spoiled):
    spoiled.sql("UPDATE journal.meta SET sequence_floor = 1000")
    spoiled.sql("DELETE FROM journal.sessions WHERE session_id = $1", b"busy")
    assert spoiled.json("verify", status=1)["by_rule"] == {"LOST_RECORD": 1}


def test_a_session_that_came_back_on_another_partition_is_no_breach(spoiled):
    spoiled.sql("UPDATE journal.meta SET sequence_floor = 1000")
    # This partition has had no second epoch.
    spoiled.sql("UPDATE journal.sessions SET partition = 7, sequence = 1000 WHERE session_id = $1", b"parcel")
    assert spoiled.json("verify")["clean"]
    rewrite(spoiled, "declined", "pay", lease_epoch=9, attempt_epoch=9)
    assert spoiled.json("verify", status=1)["by_rule"] == {"EPOCH_NOT_GRANTED": 1}


def test_it_finds_nothing_wrong_with_a_journal_that_is_being_written(site, monkeypatch):
    use_small_pages(monkeypatch, 50)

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
