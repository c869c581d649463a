"""`onceward send`."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from onceward import Client
from onceward.cli import send
from onceward.errors import BrokerUnavailableError
from tests.cli.site import ODD_ID, is_inert, until


def line(session_id="s", command_id="c", payload="1"):
    return (
        f'{{"session_id": "{session_id}", "command_id": "{command_id}", "command_kind": "count", "payload": {payload}}}'
    )


def on_topic(site, session_id):
    return [json.loads(record.value()) for record in site.records("commands") if record.key() == session_id.encode()]


def test_one_command_is_applied_once_and_its_numbers_are_kept(live):
    arguments = ("send", "one", "count", "[18446744073709551615, 0.1]", "--id", "c")
    assert live.json(*arguments)["sent"] == 1
    answer = live.json(*arguments, "--wait", "90")
    assert (answer["result"], answer["duplicate"]) == ([2**64 - 1, 0.1], True)
    assert live.json("show", "one")["state"] == {"count": 1}


@pytest.mark.parametrize(
    ("kind", "how", "seconds", "status", "said"),
    [
        ("charge", "decline", "90", 1, "refused (not_executed) The card was declined."),
        ("chrage", "typo", "90", 1, "Did you mean 'charge'?"),
        ("charge", "unknown", "90", 3, "in_doubt"),
        ("charge", "hang", "0.1", 3, "STILL_PENDING"),
    ],
)
def test_the_exit_status_tells_how_it_ended(live, kind, how, seconds, status, said):
    result = live.run("send", how, kind, json.dumps(how), "--id", "c", "--wait", seconds)
    assert result.exit_code == status and said in result.output


def test_other_members_a_pin_and_odd_ids(live):
    odd = json.dumps(ODD_ID)
    more = ("--with", '{"metadata": {"by": "night"}}', "--pin", "--quoted", "--wait", "90")
    result = live.run("send", odd, "count", odd, "--id", odd, *more)
    assert result.exit_code == 0 and is_inert(result.stdout)
    (record,) = on_topic(live, ODD_ID)
    assert (record["command_id"], record["metadata"], record["lease_epoch"]) == (ODD_ID, {"by": "night"}, 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["s", "count"], "Give --id"),
        (["s"], "Give SESSION KIND"),
        (["s", "count", "{cents: 1}", "--id", "c"], "The payload cannot be read"),
        (["s", "count", "0.12345678901234567890123", "--id", "c"], "would be rounded"),
        (["s", "count", "--id", "c", "--with", '{"lease_epoh": 1}'], "Did you mean 'lease_epoch'?"),
        (["s", "count", "--id", "c", "--with", '{"payload": 1}'], "--with takes"),
        (["s", "--file", "-"], "whole commands"),
        (["--file", "no-such-file.jsonl"], "No such file"),
    ],
)
def test_bad_arguments_are_named(live, arguments, complaint):
    result = live.run("send", *arguments)
    assert result.exit_code == 2 and complaint in result.stderr


def test_a_file_is_sent_in_order_in_batches(live, tmp_path, monkeypatch):
    monkeypatch.setattr(send, "BATCH_BYTES", 2000)
    (tmp_path / "many.jsonl").write_text("\n".join(line("file", f"c{number}", number) for number in range(100)))
    assert live.json("send", "--file", str(tmp_path / "many.jsonl")) == {"sent": 100}
    assert [record["payload"] for record in on_topic(live, "file")] == list(range(100))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n"])
def test_a_file_reads_the_same_however_it_was_saved(live, encoding, newline):
    lines = [line(payload='"é\u2028\x85"'), line(command_id="d")]
    result = live.run("send", "--file", "-", "--dry-run", input=newline.join([*lines, ""]).encode(encoding))
    assert [*map(json.loads, result.stdout.splitlines())] == [*map(json.loads, lines)]


def test_every_bad_line_is_named_and_nothing_is_sent(live):
    lines = [
        line("whole").encode(),
        b"",
        b"{oops",
        line(payload="123456789012345678901234567890").encode(),
        line(payload='"caf\xe9"').encode("latin-1"),
        line(payload=json.dumps("x" * 2_500_000)).encode(),
        b"[]",
        line("whole", "d").encode(),
    ]
    result = live.run("send", "--file", "-", input=b"\n".join(lines))
    causes = ["not JSON", "would be rounded", "not UTF-8", "longer than the limit", "no list around"]
    *faults, summary = result.stderr.splitlines()
    for number, (fault, cause) in enumerate(zip(faults, causes, strict=True), 3):
        assert f"line {number}: " in fault and cause in fault
    assert result.exit_code == 2 and "nothing was sent. Bad lines: 5 of 7." in summary
    assert on_topic(live, "whole") == []


def test_an_empty_file_is_remarked_on(live):
    result = live.run("send", "--file", "-", input="\n")
    assert (result.exit_code, result.stdout) == (0, "Commands sent: 0.\n") and "no commands" in result.stderr


def test_tail_follows_from_the_end(live):
    live.run("send", "watched", "count", "--id", "old", "--wait", "90")
    with ThreadPoolExecutor() as pool:
        tail = pool.submit(live.run, "tail", "--session", "watched", "--count", "1", "--json")
        until(lambda: live.send(("watched", "new", "count", 1)) or tail.done())
    assert json.loads(tail.result().stdout)["command_id"] == "new"


def test_a_send_that_stops_halfway_says_how_far_it_came(live, monkeypatch):
    send_many, calls = Client.send_many, iter([True, True, False])

    async def fail_third(client, commands):
        if not next(calls):
            raise BrokerUnavailableError("here", "timed out.")
        return await send_many(client, commands)

    monkeypatch.setattr(send, "BATCH_BYTES", 1)
    monkeypatch.setattr(Client, "send_many", fail_third)
    result = live.run("send", "--file", "-", input="\n".join(line("half", f"c{number}") for number in range(5)))
    assert result.exit_code == 2 and "the first 2 of 5" in result.stderr
    assert len(on_topic(live, "half")) == 2
