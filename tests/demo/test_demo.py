import io
import re
import signal

import asyncpg
import pytest
from confluent_kafka.admin import AdminClient
from rich.console import Console

from onceward import Answer, Settings
from onceward.cli import demo as command
from onceward.demo.audit import Audit
from onceward.demo.bank import Bank
from tests.rig import eventually
from tests.servers import free_port, scratch_database


@pytest.fixture
def database(postgres):
    with scratch_database(postgres) as url:
        yield url


def check_story(text):
    rows = re.findall(r"pay-\d+ +(.+?) +(applied|not_applied) +(\d+) +(charged once|no charge)", text)
    assert {(caught, answer, ledger) for caught, answer, _, ledger in rows} == {
        ("at the bank, money taken", "applied", "charged once"),
        ("at the bank, not yet taken", "not_applied", "no charge"),
        ("queued, pinned to A's lease", "not_applied", "no charge"),
        ("queued", "applied", "charged once"),
    }
    assert all(int(epoch) > 1 for _, _, epoch, _ in rows)
    assert "204 applied and 4 not_applied, for 208 payments in 456 deliveries" in text
    assert "204 charges, 0 made twice" in text
    assert "Nothing happened twice" in text


async def test_it_needs_no_servers_and_leaves_nothing(terminal):
    terminal.start("demo")
    assert await terminal.exited() == 0
    check_story(terminal.text)
    assert "not Apache Kafka" in terminal.text
    assert terminal.leftovers() == []


async def test_on_real_servers_it_touches_only_what_it_makes_and_removes_that(terminal, kafka, database, app_name):
    theirs = {"ONCEWARD_COMMANDS_TOPIC": app_name, "ONCEWARD_GROUP": app_name}
    admin = AdminClient({"bootstrap.servers": kafka})

    def topics():
        return {name for name in admin.list_topics(timeout=30).topics if name.startswith(("onceward-demo", app_name))}

    before = topics()
    terminal.start("demo", "--bootstrap", kafka, "--journal", database, "--session-seconds", "2", env=theirs)
    assert await terminal.exited() == 0
    check_story(terminal.text)
    assert f"Kafka at {kafka}" in terminal.text
    assert database not in terminal.text
    assert terminal.leftovers() == []
    await eventually(lambda: topics() <= before)
    connection = await asyncpg.connect(database)
    try:
        assert await connection.fetch("SELECT FROM pg_namespace WHERE nspname LIKE 'onceward%'") == []
    finally:
        await connection.close()


async def test_it_fails_when_the_ledger_has_a_charge_twice(kafka, monkeypatch):
    thaw, output = Bank.thaw, io.StringIO()
    monkeypatch.setattr(Bank, "thaw", lambda bank: (bank.stalled and bank.ledger.append("pay-7"), thaw(bank)))
    monkeypatch.setattr(command, "Console", lambda **options: Console(file=output, **options))
    assert await command.demo(Settings(bootstrap=kafka, session_seconds=2)) == 1
    assert "205 charges, 1 made twice" in output.getvalue()
    assert "BREACH: pay-7 was charged 2 times." in output.getvalue()
    assert "Nothing happened twice" not in output.getvalue()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGHUP])
async def test_an_interruption_leaves_nothing(terminal, how):
    terminal.start("demo")
    await eventually(terminal.process.children)
    terminal.process.send_signal(how)
    assert await terminal.exited() == 128 + how
    assert "Traceback" not in terminal.text
    assert terminal.leftovers() == []


async def test_its_worker_does_not_outlive_even_a_sigkill(terminal):
    terminal.start("demo")
    await eventually(terminal.process.children)
    terminal.process.kill()
    await eventually(lambda: not terminal.processes())


async def test_a_wrong_address_is_one_line(terminal):
    terminal.start("demo", "--bootstrap", f"127.0.0.1:{free_port()}")
    assert await terminal.exited() == 2
    (line,) = terminal.text.splitlines()
    assert "no broker answered" in line
    assert terminal.leftovers() == []


@pytest.mark.parametrize(
    ("dispositions", "charges", "breach"),
    [
        (["applied", "applied"], 1, None),
        (["not_applied"], 0, None),
        (["applied"], 2, "was charged 2 times"),
        (["applied"], 0, "is applied, and was not charged"),
        (["not_applied"], 1, "is not_applied, and was charged"),
        (["refused"], 0, "is refused, and was not charged"),
        (["applied", "not_applied"], 1, "was settled in more than one way"),
        ([], 1, "was never settled"),
    ],
)
def test_the_audit_holds_each_answer_against_the_ledger(dispositions, charges, breach):
    answers = [Answer(type="settled", command_id="p", disposition_kind=kind) for kind in dispositions]
    assert Audit(["p", "p"], answers, ["p"] * charges).breaches() == ([f"p {breach}."] if breach else [])
