"""`onceward dead-letters`."""

import base64

import pytest

from onceward.inspect import dead_letters
from onceward_journal import views
from tests.cli.site import Site, is_inert, until

GARBAGE = b"\xff\x1b[2J[red]not json"
LONG_ID = "é" * 128


@pytest.fixture(scope="module")
def mended(kafka, postgres, tmp_path_factory):
    """Letters from a bad deploy, and then a worker that would apply them."""
    site = Site(kafka, postgres, tmp_path_factory.mktemp("letters"))
    with site.working():
        site.produce([{"key": "junk", "value": GARBAGE}])
        site.send(
            ("early", "gift", "gift", None),
            ("outage", LONG_ID, "charge", "not_executed"),
            ("unsure", "pay", "charge", "crash"),
        )
        until(lambda: len(site.records("dead-letters")) >= 4 and not site.ask(views.outbox_counts))
    site.broken.clear()
    site.letters = {each["session_id"]: each["letter"] for each in site.json("dead-letters list")}
    with site.working(knows_gift=True):
        yield site


def drained(site, session_id):
    """Whatever was redriven to the session has been answered by now."""
    assert site.run("send", session_id, "count", "--id", "last", "--wait", "90").exit_code == 0


def test_list_gives_each_cause(mended):
    letters = mended.json("dead-letters list")
    assert {(each["session_id"], each["type"], each["outcome"], each["code"]) for each in letters} == {
        (None, "rejected", None, "MALFORMED_RECORD"),
        ("early", "rejected", None, "UNKNOWN_KIND"),
        ("outage", "refused", "not_executed", "HANDLER_FAILED"),
        ("unsure", "refused", "unknown", "HANDLER_FAILED"),
    }
    assert mended.json("dead-letters list", "--limit", "1") == letters[:1]
    text = mended.run(
        "dead-letters list", "--type", "refused", "--code", "HANDLER_FAILED", "--session", "unsure"
    ).stdout
    assert "unsure" in text and "outage" not in text


def test_show_keeps_the_bytes_and_never_obeys_them(mended):
    letter = mended.letters[None]
    assert mended.run("dead-letters show", letter, "--raw").stdout_bytes == GARBAGE
    assert base64.b64decode(mended.json("dead-letters show", letter)["base64"]) == GARBAGE
    text = mended.run("dead-letters show", f"0:{letter}").stdout
    assert is_inert(text) and "[red]not json" in text and "Send one JSON object" in text


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["dead-letters show", "99"], "no dead letter at offset 99"),
        (["dead-letters show", "3:0"], "of partition 3"),
        (["dead-letters show", "first"], "by OFFSET"),
        (["dead-letters redrive"], "or give --all"),
    ],
)
def test_bad_arguments_are_named(mended, arguments, complaint):
    result = mended.run(*arguments)
    assert result.exit_code == 2 and complaint in result.stderr


def test_redriving_twice_applies_once(mended):
    before = len(mended.records("commands"))
    plan = mended.json("dead-letters redrive", "--all", "--dry-run", status=1)
    assert {each["session_id"]: each["verdict"] for each in plan} == {
        **dict.fromkeys(["early", "outage"], "dry_run"),
        **dict.fromkeys([None, "unsure"], "skipped"),
    }
    assert len(mended.records("commands")) == before
    for _ in range(2):
        sent = mended.json("dead-letters redrive", mended.letters["early"], mended.letters["outage"])
    new_ids = {each["session_id"]: each["as"] for each in sent}
    assert new_ids["early"] == "gift" and new_ids["outage"].endswith("~redrive")
    for session_id, command_id in new_ids.items():
        drained(mended, session_id)
        assert mended.runs[session_id, command_id] == 1
        mended.until_stands(session_id, command_id, "applied")


def test_work_that_may_have_been_done_is_repeated_only_by_force(mended):
    result = mended.run("dead-letters redrive", "--all", "--session", "unsure")
    assert result.exit_code == 1 and "work may have been done" in result.stdout
    assert mended.run("dead-letters redrive", mended.letters["unsure"], "--force").exit_code == 0
    drained(mended, "unsure")
    assert mended.runs["unsure", "pay~redrive"] == 1


def test_a_letter_older_than_the_dedupe_window_is_not_sent_unasked(mended):
    result = mended.run("dead-letters redrive", mended.letters["early"], dedupe_days=1e-9)
    assert result.exit_code == 1 and "older than the dedupe window" in result.stdout


def test_a_new_command_is_free_of_the_old_ones_bindings():
    raw = b"""{"session_id": "s", "command_id": "c", "command_kind": "k", "lease_epoch": 1, "attempt_id": "a",
        "runtime_command_id": "5a03b43f-702b-4b1e-8bb7-247b6085c06c", "start_by": "2030-01-01T00:00:00Z"}"""
    letter = dead_letters.DeadLetter(0, 0, 0, "refused", "X", "not_executed", "s", "c", None, None, None, raw)
    assert dead_letters.redriven(letter, 0, None, force=False) == {
        "session_id": "s",
        "command_id": "c~redrive",
        "command_kind": "k",
        "start_by": "2030-01-01T00:00:00Z",
    }
    assert dead_letters.redrive_id("x" * 255 + "a") != dead_letters.redrive_id("x" * 255 + "b")
