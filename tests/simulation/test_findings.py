"""Faults that the simulation found, each as its shortest story. A seed would tell another after any change."""

from onceward import App, Failure, Retry
from onceward.testing import Harness
from onceward_contracts.session import index_key
from onceward_contracts.wire import CommandKeys
from onceward_journal import expiry


async def test_retention_keeps_a_command_whose_repeat_is_still_parked(journal_url):
    app = App("billing")

    @app.command("charge")
    async def charge(ctx, is_lost):
        if is_lost:
            raise Failure("unknown", TimeoutError())

    async def forgettable(commands_max):
        # A block stays for as long as its commit's row does.
        await worker.advance(2)
        expired = await expiry.oldest(worker.journal, 0, int(worker.now() * 1000) + 1, commands_max)
        stems = await worker.journal.stems("st")
        names = {index_key(stems[session], CommandKeys("billing", session).of(name)): name for session, name in sent}
        return {names[key] for keys in expired.blocks.values() for key in keys}

    sent = [("s", name) for name in ("before", "doubt 1", "repeated", "doubt 2", "repeated")] + [("t", "other")]
    async with Harness(app, journal=journal_url) as worker:
        for session, name in sent[:-1]:
            await worker.send(session, "charge", "doubt" in name, command_id=name)
        await worker.resolve("s", "doubt 1", "applied")
        await worker.call("t", "charge", False, command_id="other")
        assert await forgettable(1000) == {"before", "other"}

        # What must stay does not keep retention from what lies behind it.
        first = "(SELECT min(id) FROM journal.blocks)"
        await worker.journal.driver.query(f"DELETE FROM journal.blocks WHERE id = {first}")
        assert await forgettable(1) == {"other"}

        await worker.resolve("s", "doubt 2", "applied")
        assert worker.answer("s", "repeated").duplicate
        assert await forgettable(1000) == {"doubt 1", "repeated", "doubt 2", "other"}


async def test_a_retry_whose_kind_a_deploy_removed_is_closed_for_that_reason():
    old, new = App("billing"), App("billing")
    new.command("other")(lambda ctx: None)

    @old.command("charge")
    async def charge(ctx):
        raise Retry(after=60)

    async with Harness(old) as worker:
        command_id = await worker.send("s", "charge")
        await worker.restart(new)
        await worker.advance(61)
        answer = worker.answer("s", command_id)
    assert (answer.disposition_kind, answer.error["code"]) == ("not_applied", "UNKNOWN_KIND")
