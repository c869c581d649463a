"""What becomes of format 1's rows."""

from itertools import count

import pytest
from msgspec.structs import replace

from onceward.inspect.verify import verify
from onceward_contracts.blocks import IDS_PER_PARTITION, records_in
from onceward_contracts.records import DamagedRecord, Message, pack
from onceward_contracts.wire import CommandKeys
from onceward_journal import JournalError, expiry
from onceward_journal.driver import Wanted
from onceward_journal.upgrade import reading
from tests.journal.format_1 import ADD_TALLY, AT_MS, found_by_repeats, packed

DAY_MS = 86_400_000


async def blocks(journal):
    """(partition, time, kind, disposition, records) of each, in order of id."""
    rows = await journal.driver.query(
        "SELECT id, at_ms, kind, disposition, count, body FROM journal.blocks ORDER BY id"
    )
    return [
        (id_ // IDS_PER_PARTITION, at_ms, kind, disposition, records_in(body, range(size)))
        for id_, at_ms, kind, disposition, size, body in rows
    ]


async def session_of(journal, name):
    return (await journal.load([Wanted(name.encode(), 9, 9)]))[name]


async def test_neighbouring_tallies_fill_blocks(old):
    for number in range(128):
        await old.settle([("s", f"c{number}")], at_ms=AT_MS + number)
    async with old.upgraded() as journal:
        assert [(at_ms, len(records)) for _, at_ms, _, _, records in await blocks(journal)] == [(AT_MS + 127, 64)] * 2
        assert await found_by_repeats(journal, old.records) == old.records
        assert await journal.next_block(0) == 2


async def test_blocks_tell_the_truth_and_rise_with_time(old, small_steps):
    for number in range(40):
        partition = number % 2
        # Workers' clocks differ, so a later tally may have an earlier time.
        at_ms = AT_MS + number * 170 - 2500 * (number % 7 == 0)
        names = [(f"nul\0{partition}-{each}", f"c\0{number}") for each in range(number % 11 + 1)]
        await old.settle(names, partition, at_ms, f"kind{number % 3}", "refused" if number % 5 == 0 else "applied")
    async with old.upgraded() as journal:
        written = await blocks(journal)
        assert await found_by_repeats(journal, old.records) == old.records
    assert sum(len(records) for *_, records in written) == len(old.records)
    times = [(partition, at_ms) for partition, at_ms, *_ in written]
    assert times == sorted(times)
    for partition, at_ms, kind, disposition, records in written:
        for record in records:
            assert record.session_id.startswith(f"nul\0{partition}-")
            assert (record.kind, record.disposition) == (kind, disposition)
            assert 0 <= at_ms - record.settled_ms < 1000


async def test_large_records_are_read_a_few_at_a_time(old, monkeypatch):
    monkeypatch.setattr(reading, "LARGE_BYTES_PER_STEP", 20_000)
    await old.settle([("small", "a")])
    await old.settle([("large", f"c{number}") for number in range(9)], payload="x" * 10_000)
    await old.settle([("large", "untallied")], tally=False, payload="x" * 30_000)
    await old.settle([("small", "b")])
    async with old.upgraded() as journal:
        assert await found_by_repeats(journal, old.records) == old.records
        assert max(len(records) for *_, records in await blocks(journal)) <= 3


async def test_a_pruned_session_gets_its_row_back(old, small_steps):
    await old.settle([("pruned", f"c{number}") for number in range(10)], partition=2)
    await old.settle([("longer", f"c{number}") for number in range(15)])
    await old.prune_session("pruned")
    await old.prune_session("longer")
    async with old.upgraded() as journal:
        assert await found_by_repeats(journal, old.records) == old.records
        session = await session_of(journal, "pruned")
        assert (session.home, session.sequence, session.state) == (2, 15, b"")
        expired = await expiry.oldest(journal, 2, AT_MS + 1, 100)
        assert len(await journal.find([key for keys in expired.blocks.values() for key in keys])) == 10
        assert expired.sessions == [b"pruned"]


@pytest.mark.parametrize("is_pruned_again", [False, True])
async def test_a_session_that_came_back_elsewhere_has_all_its_commands(old, small_steps, is_pruned_again):
    for partition in (1, 3):
        await old.acquire(partition, "old", -1)
    await old.settle([("s", f"early{number}") for number in range(8)], partition=1)
    await old.prune_session("s")
    await old.settle([("s", "late")], partition=3, at_ms=AT_MS + DAY_MS)
    if is_pruned_again:
        await old.prune_session("s")
    async with old.upgraded() as journal:
        assert await found_by_repeats(journal, old.records) == old.records
        session = await session_of(journal, "s")
        assert (session.home, session.sequence) == (3, 9)
        assert [partition for partition, *_ in await blocks(journal)] == [1, 1, 3]
        assert not (await verify(journal)).breaches


@pytest.mark.parametrize("tally", [True, False], ids=["tallied", "untallied"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda record: b"\xc1 not a record",
        lambda record: b"",
        lambda record: packed(record)[:40],
        lambda record: packed(replace(record, sequence="seven")),
        lambda record: packed(replace(record, session_id="another")),
        lambda record: packed(replace(record, command_id="another")),
    ],
    ids=["noise", "empty", "cut short", "wrong type", "wrong session", "wrong command"],
)
async def test_a_record_that_cannot_be_read_still_stops_a_repeat(old, small_steps, caplog, spoil, tally):
    await old.settle([(f"other{number}", "c") for number in range(5)])
    good, bad = await old.settle([("s\0", "good"), ("s\0", "bad")], tally=tally)
    await old.damage(bad, spoil(bad))
    async with old.upgraded() as journal:
        assert await found_by_repeats(journal, [good, bad]) == [good, DamagedRecord(2, spoil(bad))]
        expired = await expiry.oldest(journal, 0, AT_MS + 1, 100)
        assert sum(map(len, expired.blocks.values())) == 6 + bool(tally), "it is forgotten too, if its age is known"
        assert (await verify(journal)).by_rule["UNREADABLE"] == 1
    assert bad.runtime_id in caplog.text


async def test_a_damaged_record_finds_a_session_that_was_pruned(old, small_steps, caplog):
    by_a_later_one, by_its_head, lost = await old.settle([("a", "bad"), ("b", "bad"), ("c", "bad")])
    await old.settle([("filler", f"c{number}") for number in range(20)], at_ms=AT_MS + 1)
    await old.settle([("a", "good")], at_ms=AT_MS + 2)
    await old.damage(by_a_later_one, b"\xc1")
    await old.damage(by_its_head, pack(["b", None]))
    await old.damage(lost, b"\xc1 kept")
    for name in "abc":
        await old.prune_session(name)
    async with old.upgraded() as journal:
        found = await found_by_repeats(journal, [by_a_later_one, by_its_head])
        assert found == [DamagedRecord(1, b"\xc1"), DamagedRecord(1, pack(["b", None]))]
        assert [DamagedRecord(1, b"\xc1 kept")] in [records for *_, records in await blocks(journal)]
    assert f"such as {lost.runtime_id}, no session is left" in caplog.text


async def test_two_sessions_may_share_a_damaged_record_s_first_group(old):
    seen = {}
    for name in map(str, count()):
        if (twin := seen.setdefault(CommandKeys(old.app, name).prefix, name)) != name:
            break
    records = await old.settle([(name, "c"), (twin, "c")])
    for record in records:
        await old.damage(record, b"\xc1" + record.session_id.encode())
    async with old.upgraded() as journal:
        found = await found_by_repeats(journal, records)
    assert [each.body for each in found] == [b"\xc1" + name.encode(), b"\xc1" + twin.encode()]


async def test_a_command_with_no_tally_is_kept_and_looks_no_older(old, small_steps):
    await old.settle([("s", f"c{number}") for number in range(20)], partition=1)
    await old.settle([("s", "older")], at_ms=AT_MS - DAY_MS, tally=False)
    await old.settle([("s", "newer"), ("pruned", "c")], at_ms=AT_MS + DAY_MS, tally=False)
    await old.prune_session("pruned")
    async with old.upgraded() as journal:
        assert await found_by_repeats(journal, old.records) == old.records
        written = await blocks(journal)
    assert sum(len(records) for *_, records in written) == 23
    assert all(at_ms >= record.settled_ms for _, at_ms, _, _, records in written for record in records)
    times = [at_ms for partition, at_ms, *_ in written if partition == 1]
    assert times == sorted(times)


async def test_tallies_that_are_wrong_stop_nothing(old, small_steps, caplog):
    (record,) = await old.settle([("s", "c")])
    gone = CommandKeys(old.app, "s").of("gone")
    for at_ms, keys in [(-DAY_MS, record.runtime_id), (1, "noise"), (2, gone), (3, " ".join([record.runtime_id] * 9))]:
        await old.query(ADD_TALLY, AT_MS + at_ms, 0, "note", "applied", 1, keys)
    async with old.upgraded() as journal:
        ((_, at_ms, _, _, records),) = await blocks(journal)
    assert (records, at_ms >= AT_MS) == ([record], True)
    assert gone in caplog.text


async def test_the_outbox_is_published_in_its_order(old, small_steps):
    await old.acquire(0, "a", -1)
    await old.acquire(0, "b", -1)
    rows = {
        (epoch, number): [
            Message(topic, b"s\0", f"{epoch} {number} {each}".encode(), (("name", b"value"),), each or None)
            for topic in ("settlements", "events")
            for each in (2, 0, 1)
        ]
        for epoch, number in [(2, 1), (1, 10), (1, 9), (2, 3), (1, 1)]
    }
    for key, messages in rows.items():
        await old.add_to_outbox(0, *key, messages)
    await old.settle([("s\0", "answered long ago")])
    async with old.upgraded() as journal:
        assert await journal.unsettled_partitions(0) == {0}
        inherited = await journal.inherited(0, (await journal.acquire(0, "new", 60)).epoch)
        assert list(inherited.items()) == [((0, *key), 6) for key in sorted(rows)]
        assert [await journal.messages_of(key) for key in inherited] == [rows[key] for key in sorted(rows)]


async def test_a_damaged_row_of_the_outbox_is_not_dropped(old, caplog):
    await old.query("INSERT INTO journal.outbox VALUES (0, 1, 1, 1, $1)", b"\xc1")
    async with old.upgraded() as journal:
        (key,) = await journal.inherited(0, 2)
        with pytest.raises(JournalError, match="damaged"):
            await journal.messages_of(key)
    assert "outbox cannot be read" in caplog.text
