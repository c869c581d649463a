import re
import shlex
import signal
import subprocess
from contextlib import closing

import pytest
from confluent_kafka import Producer

from onceward import Client
from onceward_journal import open_journal
from tests.rig import ONCEWARD
from tests.servers import free_port

COUNTER = """
from onceward import App

app = App("{name}", source={source!r})

@app.command("count", effects="{effects}")
async def count(ctx):
    ctx.state["count"] = ctx.state.get("count", 0) + 1
    return ["{version}", ctx.state["count"]]

if app.source:
    @app.decode
    def decode(record):
        print("Decoding", record.value, flush=True)
"""


def save(terminal, version="v1", name="counter", effects="state", source=None):
    (terminal.folder / "counter.py").write_text(
        COUNTER.format(name=name, version=version, effects=effects, source=source)
    )


async def address_shown(terminal):
    await terminal.shows("Client(")
    return re.search(r'bootstrap="(.+)"', terminal.text)[1]


async def test_it_reloads_on_change_and_survives_a_syntax_error(terminal):
    save(terminal)
    elsewhere = f"127.0.0.1:{free_port()}"
    deployed = {"ONCEWARD_BOOTSTRAP": elsewhere, "ONCEWARD_JOURNAL": f"postgresql://nobody@{elsewhere}/nothing"}
    terminal.start("dev", "counter:app", env=deployed)
    address = await address_shown(terminal)
    _, *as_printed = shlex.split(re.search(r"onceward send .*", terminal.text)[0])
    subprocess.run([ONCEWARD, *as_printed], check=True, timeout=90)
    export = re.search(r"export .*", terminal.text)[0]
    show = f"{export}; {shlex.quote(str(ONCEWARD))} show counter session-1 first"
    assert b"applied" in subprocess.run(show, shell=True, check=True, capture_output=True, timeout=90).stdout
    async with Client("counter", bootstrap=address) as client:
        assert (await client.call("session-1", "count", command_id="a", timeout=90)).result == ["v1", 2]

        save(terminal, version='"(')
        await terminal.shows("The worker has stopped")
        assert "SyntaxError" in terminal.text
        await client.send("session-1", "count", command_id="while-broken")

        save(terminal, version="v2")
        assert (await client.call("session-1", "count", command_id="b", timeout=90)).result == ["v2", 4]
    terminal.process.send_signal(signal.SIGINT)
    assert await terminal.exited() == 130
    assert terminal.text.count("Client(") == 1
    assert terminal.leftovers() == []


async def test_an_app_with_transactions_and_a_source_runs_on_a_given_journal(terminal, postgres, app_name):
    save(terminal, name=app_name, effects="transaction", source="clicks")
    journal = await open_journal(postgres, app_name)
    await journal.acquire(0, "dev@yesterday", -600)
    await journal.close()
    terminal.start("dev", "counter:app", "--journal", postgres)
    address = await address_shown(terminal)
    with closing(Producer({"bootstrap.servers": address})) as producer:
        producer.produce("clicks", b"click")
        assert producer.flush(60) == 0
    async with Client(app_name, bootstrap=address) as client:
        assert (await client.call("s", "count", command_id="a", timeout=90)).result == ["v1", 1]
    await terminal.shows("Decoding b'click'")
    assert postgres not in terminal.text


@pytest.mark.parametrize(
    ("target", "complaint"), [("counter:app", "Give --journal postgresql://"), ("conter:app", "no module 'conter'")]
)
async def test_what_cannot_start_is_one_line(terminal, target, complaint):
    save(terminal, effects="transaction")
    terminal.start("dev", target)
    assert await terminal.exited() == 2
    (line,) = terminal.text.splitlines()
    assert complaint in line
    assert terminal.leftovers() == []


@pytest.mark.parametrize(("holder", "seconds"), [("a stopped deployment", -600), ("dev@running", 600)])
async def test_a_journal_that_other_workers_use_is_refused(terminal, tmp_path, holder, seconds):
    url = f"sqlite:///{tmp_path}/deployed.db"
    journal = await open_journal(url, "counter")
    await journal.acquire(0, holder, seconds)
    await journal.close()
    save(terminal)
    terminal.start("dev", "counter:app", "--journal", url)
    assert await terminal.exited() == 2
    assert "a database of its own" in terminal.text
