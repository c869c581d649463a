"""`onceward resolve` and `release` report what really stands."""

import json

import pytest

from onceward_contracts.wire import CommandKeys
from tests.cli.site import ODD_ID, until


def doubt(site, session_id, command_id="pay"):
    site.send((session_id, command_id, "charge", "unknown"))
    site.until_stands(session_id, command_id, "in_doubt")


def verdicts(resolutions):
    return [each["verdict"] for each in resolutions]


def test_a_decision_is_recorded_frees_the_session_and_is_final(live):
    doubt(live, "one")
    live.send(("one", "next", "count", 1))
    decision = ("resolve", "one", "pay", "--applied", "--result", '{"receipt": 18446744073709551615}')
    assert verdicts(live.json(*decision, "--dry-run")) == ["dry_run"]
    assert live.sql("SELECT id FROM journal.requests") == []

    (done,) = live.json(*decision, "--who", "night shift", "--why", "It is in the ledger.")
    command = done["command"]
    assert (done["verdict"], command["disposition_kind"], command["result"]) == (
        "done",
        "applied",
        {"receipt": 2**64 - 1},
    )
    assert (command["basis"], command["who"], command["why"]) == ("operator", "night shift", "It is in the ledger.")
    live.until_stands("one", "next", "applied")

    assert verdicts(live.json(*decision)) == ["already"]
    for contrary in (["--not-applied"], ["--applied", "--result", "1"]):
        result = live.run("resolve", "one", "pay", *contrary)
        assert result.exit_code == 1 and "A disposition never changes." in result.stdout
    assert live.runs["one", "pay"] == 1


def test_under_its_own_epoch_not_applied_is_a_refusal(live):
    doubt(live, ODD_ID, ODD_ID)
    (done,) = live.json("resolve", json.dumps(ODD_ID), json.dumps(ODD_ID), "--quoted", "--not-applied")
    command = done["command"]
    assert (done["verdict"], command["disposition_kind"], command["outcome"]) == ("done", "refused", "not_executed")


def test_a_closure_that_the_holder_will_not_write_is_reported(live):
    doubt(live, "seen")
    cause = CommandKeys(live.name, "seen").of("pay")
    live.sql("INSERT INTO journal.events VALUES ($1, 999, 0, 1, $2, true, $3, $4)", b"seen", cause, b"\x90", 2**60)
    (refused,) = live.json("resolve", "seen", "pay", "--not-applied", status=1)
    assert "would not close it" in refused["explanation"] and refused["command"]["status"] == "in_doubt"


def test_only_a_doubt_can_be_resolved(live):
    live.send(("early", "pay", "charge", "later"))
    live.until_stands("early", "pay", "retrying")
    for names, said in ((["early", "pay"], "retrying, not in doubt"), (["nobody", "pay"], "no such command")):
        result = live.run("resolve", *names, "--applied")
        assert result.exit_code == 1 and said in result.stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["resolve", "s", "c"], "one of --applied and --not-applied"),
        (["resolve", "s", "c", "--applied", "--not-applied"], "one of --applied and --not-applied"),
        (["resolve", "--applied"], "or --all"),
        (["resolve", "s", "--applied"], "or --all"),
        (["resolve", "s", "c", "--all", "--applied"], "takes no COMMAND"),
        (["resolve", "s", "c", "--not-applied", "--result", "1"], "Only a command that was applied"),
        (["resolve", "s", "c", "--applied", "--result", "receipt"], "--result cannot be read"),
        (["resolve", "s", "c", "--applied", "--why", "x" * 2001], "limit is 2,000"),
        (["release"], "Give a SESSION, or --all"),
    ],
)
def test_bad_arguments_are_named(live, arguments, complaint):
    result = live.run(*arguments)
    assert result.exit_code == 2 and complaint in result.stderr


def test_release_skips_a_failed_hook(live):
    live.send(("hotel", "room", "book", None), ("hotel", "next", "count", 1))
    live.until_stands("hotel", "next", "parked")
    assert verdicts(live.json("release", "--all", "--dry-run")) == ["dry_run"]
    assert verdicts(live.json("release", "hotel", "--who", "night shift", "--why", "mended\x1b[2J")) == ["done"]
    live.until_stands("hotel", "next", "applied")
    last = live.json("show", "hotel", "room")["moments"][-1]
    assert (last["what"], last["name"], last["note"]) == ("release", "night shift", "mended\x1b[2J")
    shown = live.run("show", "hotel", "room").stdout
    assert "mended" in shown and "\x1b[2J" not in shown
    assert "night shift" not in live.run("tail", "--events", "--session", "hotel", "--no-follow").stdout
    assert verdicts(live.json("release", "hotel", "room")) == ["already"]
    assert live.json("release", "hotel", status=1) == []


def test_with_no_holder_decisions_wait_for_the_next(site):
    with site.working():
        until(lambda: site.run("status").exit_code == 0)
        for name in "abc":
            doubt(site, name)
    assert site.json("resolve", "--all", "--kind", "ship", "--not-applied") == []
    assert verdicts(site.json("resolve", "a", "--all", "--applied", status=3)) == ["pending"]
    assert verdicts(site.json("resolve", "a", "pay", "--applied", status=3)) == ["pending"]
    resolutions = site.json("resolve", "--all", "--kind", "charge", "--not-applied", status=1)
    assert verdicts(resolutions) == ["refused", "pending", "pending"]
    assert site.json("status", status=1, bootstrap=None)["requests"] == 3
    assert site.json("show", "a", "pay")["requested"] == "applied"
    with site.working():
        for name, standing in zip("abc", ["applied", "not_applied", "not_applied"], strict=True):
            site.until_stands(name, "pay", standing)
    assert site.json("verify")["clean"]
