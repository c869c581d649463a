"""The views and the verifier, on commits made by hand: also between any two of their own statements."""

from itertools import count
from uuid import uuid4

import pytest

from onceward.errors import SetupError
from onceward.inspect import queries
from onceward.inspect.verify import trails, verify
from onceward_contracts.rules.finish import Ending
from onceward_contracts.wire import Command
from onceward_journal import Journal, audit, expiry, open_journal
from onceward_journal.views import finished, throughput
from tests.filling import EPOCH, Filler

APPLIED = Ending("applied", "succeeded")
HOMES = {"a": 0, "b": 1, "c": 0, "d": 1}


class Writer(Filler):
    async def open(self):
        await self.start()
        self.sessions = await self.load(HOMES)
        self.at_ms = 1

    def attempt(self, name, command_id, kind="charge", runtime_id=None):
        command = Command(name, command_id, kind, runtime_id=runtime_id)
        attempt = self.begin(self.sessions[name], command, "at_most_once", self.at_ms)
        if runtime_id:
            attempt.envelope.raw = attempt.envelope.raw[:-1] + f',"runtime_command_id":"{runtime_id}"}}'.encode()
        return attempt

    def apply(self, name, *arguments):
        self.settle(self.sessions[name], self.attempt(name, *arguments), APPLIED, self.at_ms)

    async def flush(self):
        await self.commit(self.at_ms)
        self.at_ms += 1

    async def prune(self, commands):
        # A block stays for as long as its commit's row does.
        await self.flush()
        for batch in self.batches:
            batch.expired = await expiry.oldest(self._journal, batch.partition, 2**60, commands)
        await self.flush()


@pytest.fixture
async def journal(journal_url, app_name):
    journal = await open_journal(journal_url, app_name)
    yield journal
    await journal.close()


@pytest.fixture
async def writer(journal):
    writer = Writer(journal, 2)
    await writer.open()
    return writer


class Interrupted:
    """A driver that has `interrupt` called before its statement of this number."""

    def __init__(self, driver, number, interrupt):
        self.has_transactions, self.address = driver.has_transactions, driver.address
        self._driver, self._interrupt = driver, interrupt
        self.statements_left = number

    def __getattr__(self, name):
        async def run(*arguments):
            self.statements_left -= 1
            if self.statements_left == -1:
                await self._interrupt()
            return await getattr(self._driver, name)(*arguments)

        return run


async def at_each_statement(journal, prepare, read):
    """`prepare` sets the scene anew, and returns what is to interrupt `read`."""
    for number in count():
        driver = Interrupted(journal.driver, number, interrupt := await prepare(f"c{number}"))
        await read(Journal(driver, journal.app, journal.id), f"c{number}")
        if driver.statements_left >= 0:
            await interrupt()
            return


async def show(journal, command_id):
    return [await queries.command(journal, "a", command_id)]


async def search(journal, command_id):
    return (await queries.search(journal, command_id)).commands


async def session(journal, command_id):
    return (await queries.session(journal, "a")).unfinished


async def start_light(writer, command_id):
    attempt = writer.attempt("a", command_id)
    writer.batches[0].prefix(writer.sessions["a"], attempt, as_item=False)
    await writer.flush()
    return attempt


def leaving_a_light_prefix(writer, standing):
    """A scene in which a command of the session `a` runs, and is then moved to this standing."""
    lane, attempts = writer.sessions["a"], []

    async def move():
        if standing == "running":
            writer.batches[0].save(lane)
        elif standing == "in_doubt":
            writer.batches[0].doubt(lane, attempts[-1], 0, holds=False)
        else:
            writer.settle(lane, attempts.pop(), APPLIED, writer.at_ms)
        await writer.flush()

    async def prepare(command_id):
        if attempts:
            writer.settle(lane, attempts.pop(), APPLIED, writer.at_ms)
            await writer.flush()
        attempts.append(await start_light(writer, command_id))
        return move

    return prepare


@pytest.mark.parametrize(
    ("view", "standing"),
    [
        *((view, standing) for view in (show, search) for standing in ("running", "in_doubt", "applied")),
        *((session, standing) for standing in ("running", "in_doubt")),
    ],
)
async def test_a_command_is_seen_once_as_it_leaves_its_light_prefix(journal, writer, view, standing):
    async def read(journal, command_id):
        (found,) = await view(journal, command_id)
        assert found.command_id == command_id and found.standing in ("running", standing)

    await at_each_statement(journal, leaving_a_light_prefix(writer, standing), read)


async def test_a_running_command_is_counted_once_as_it_becomes_an_item(journal, writer):
    async def read(journal, command_id):
        assert [each.owed for each in (await queries.overview(journal)).partitions] == [{"attempt": 1}, {}]
        assert (await queries.session(journal, "a")).owed == {"attempt": 1}
        report = await verify(journal)
        assert (report.open_attempts, report.breaches) == (1, [])

    await at_each_statement(journal, leaving_a_light_prefix(writer, "running"), read)


async def test_the_verifier_takes_no_settling_for_a_second_disposition(journal, writer):
    async def read(journal, command_id):
        assert (await verify(journal)).breaches == []

    await at_each_statement(journal, leaving_a_light_prefix(writer, "applied"), read)


async def test_damaged_light_prefixes_raise_an_alert_and_hide_nothing_else(journal, writer):
    writer.apply("a", "done")
    await start_light(writer, "running")
    await journal.driver.query("UPDATE journal.commits SET prefixes = $1 WHERE partition = 0", b"a")
    assert "cannot be read: 1." in (await queries.overview(journal)).alerts[-1]
    assert (await queries.command(journal, "a", "done")).standing == "applied"


async def test_the_outbox_counts_what_is_above_its_epochs_watermark(journal, writer):
    # A handler's own transaction gives no watermark, and the second epoch has had only such a commit.
    for row in ((EPOCH, 1, 0, 1), (EPOCH, 2, 1, 2), (EPOCH, 3, None, 4), (EPOCH + 1, 1, None, 8)):
        await journal.driver.query(
            "INSERT INTO journal.commits VALUES (0, $1, $2, $3, $4, NULL, NULL, NULL, NULL)", *row
        )
    assert (await queries.overview(journal)).outbox == 14


@pytest.mark.parametrize("pruned", [1, 1000])
@pytest.mark.parametrize("comes_back", [True, False])
async def test_the_verifier_takes_no_pruning_for_damage(journal, writer, pruned, comes_back, monkeypatch):
    monkeypatch.setattr(audit, "PAGE_ROWS", 3)

    async def write(command_id):
        writer.sessions = await writer.load(HOMES)
        for step in "12":
            for name in "abcd":
                writer.apply(name, command_id + step)
            await writer.flush()

    async def prepare(command_id):
        async def prune():
            await writer.prune(pruned)
            if comes_back:
                await write(command_id if pruned > 1 else f"later {command_id}")

        await writer.prune(1000)
        await write(command_id)
        return prune

    async def read(journal, command_id):
        assert (await verify(journal)).breaches == []

    await at_each_statement(journal, prepare, read)


async def test_the_verifier_opens_each_block_of_a_sound_journal_once(journal, writer, monkeypatch):
    for number in range(40):
        for name in "abcd":
            writer.apply(name, f"c{number}")
        await writer.flush()
    query, bodies = journal.driver.query, []
    stored = {body for (body,) in await query("SELECT body FROM journal.blocks")}

    async def noting(*arguments):
        rows = await query(*arguments)
        bodies.extend(value for row in rows for value in row if value in stored)
        return rows

    monkeypatch.setattr(journal.driver, "query", noting)
    assert (await verify(journal)).commands == 160
    assert sorted(bodies) == sorted(stored)


async def test_the_verifier_says_when_it_has_nowhere_to_sort(journal, writer, monkeypatch, tmp_path):
    monkeypatch.setattr(trails, "TRAILS_IN_MEMORY", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    for name in "ab":
        writer.apply(name, "c")
    await writer.flush()
    with pytest.raises(SetupError, match="TMPDIR"):
        await verify(journal)


async def test_a_search_reaches_the_oldest_command_and_gives_the_newest_first(journal, writer, monkeypatch):
    monkeypatch.setattr(finished, "BLOCKS_PER_STRETCH", 3)
    own_id = str(uuid4())
    writer.apply("a", "oldest", "charge", own_id)
    for name in "abcd":
        writer.apply(name, "pay")
        for number in range(1500):
            writer.apply(name, f"c{number}")
            if number % 500 == 499:
                await writer.flush()
    for text in ("oldest", own_id, own_id.upper()):
        found = await queries.search(journal, text)
        assert ([each.command_id for each in found.commands], found.commands_searched) == (["oldest"], 6005)
    found = await queries.search(journal, "pay", limit=3)
    assert [each.session_id for each in found.commands] == ["d", "c", "b"]
    assert found.commands_searched < 6005


@pytest.mark.parametrize("limit", [1, 3, 50, 500])
async def test_a_sessions_commands_are_in_order_though_its_commits_group_them_by_kind(journal, writer, limit):
    for number in range(300):
        writer.apply("a", str(number), "rare" if number % 100 in (0, 99) else "common")
        if number % 100 == 99:
            await writer.flush()
    listed = await queries.commands(journal, session_id="a", limit=limit)
    assert [int(each.command_id) for each in listed] == list(range(300))[::-1][:limit]


async def test_a_busy_step_is_estimated_across_partitions(journal, writer, monkeypatch):
    monkeypatch.setattr(throughput, "BLOCKS_PER_SAMPLE", 4)
    for number in range(30):
        for name in "abcd":
            writer.apply(name, f"c{number}")
        await writer.flush()
    assert await throughput.by_step(journal, range(0, 101, 100)) == [({"applied": 120}, True)]
