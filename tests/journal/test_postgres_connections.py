"""The journal over TLS, and through PgBouncer."""

import asyncio

import asyncpg
import pytest

from onceward import App, RefusedError
from onceward_journal import JournalError, open_journal
from onceward_journal.postgres_url import read_url
from tests.cli.refusals import WRONG_PASSWORD
from tests.servers import LocalPgbouncer, LocalPostgres
from tests.servers.certificates import issue_certificates


def ledger_app(name):
    app = App(name)

    @app.command("count", effects="state")
    async def count(ctx, payload):
        ctx.state["count"] = ctx.state.get("count", 0) + 1
        return ctx.state["count"]

    @app.command("book", effects="transaction", retries=0)
    async def book(ctx, cents: int):
        await ctx.db.execute(f'INSERT INTO "onceward_{name}".ledger VALUES ($1)', cents)
        if cents < 0:
            raise ValueError

    @app.command("is_encrypted", effects="transaction")
    async def is_encrypted(ctx, payload):
        return await ctx.db.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")

    return app


async def test_tls_is_verified_and_its_failures_are_named(rig):
    with LocalPostgres(tls=True) as server:
        verified = f"{server.url}?sslmode=verify-full&sslrootcert="
        async with (
            rig.worker(ledger_app(rig.name), journal=f"{verified}{server.certificates.ca}"),
            rig.client() as client,
        ):
            assert (await client.call("s", "is_encrypted", command_id="c", timeout=90)).result is True
        mistakes = {
            f"{verified}{issue_certificates(rig.folder).ca}": "certificate verify failed",
            f"{verified}{rig.folder}/missing.pem": "missing.pem, cannot be read",
            f"{server.url}?sslmode=disable": "no encryption",
            f"{server.url}?sslmode=verify": "must be one of",
        }
        for url, said in mistakes.items():
            with pytest.raises(JournalError, match=said) as refusal:
                await open_journal(url, rig.name)
            assert server.password not in str(refusal.value.to_wire())


async def test_pgbouncer_in_transaction_mode_carries_commits_and_handlers_transactions(rig):
    with LocalPgbouncer(rig.journal) as pooler:
        url = f"{pooler.url}?pgbouncer=true"
        await (await open_journal(url, rig.name)).close()
        database = await asyncpg.connect(rig.journal)
        await database.execute(f'CREATE TABLE "onceward_{rig.name}".ledger (cents integer)')
        async with rig.worker(ledger_app(rig.name), journal=url), rig.client() as client:

            async def visit(session_id):
                for number in (1, 2, 3):
                    call = client.call(session_id, "count", command_id=f"count-{number}", timeout=90)
                    assert (await call).result == number
                    for _ in range(2):
                        await client.call(session_id, "book", 100, command_id=f"book-{number}", timeout=90)

            await asyncio.gather(*(visit(f"s{number}") for number in range(12)))
            with pytest.raises(RefusedError):
                await client.call("s0", "book", -1, command_id="rolled-back", timeout=90)
        booked = await database.fetch(f'SELECT cents FROM "onceward_{rig.name}".ledger')
        await database.close()
    assert [row[0] for row in booked] == [100] * 36


@pytest.mark.parametrize(
    "rest",
    [
        "me:PASSWORD",
        "me:PASSWORD/db",
        "me:PASSWORD:host/db",
        "me:a@PASSWORD@host/db",
        "me:PASSWORD/a@host/db",
        "me:1/PASSWORD@host/db",
        "me:1?PASSWORD@host/db",
        "me:1?a=PASSWORD@host/db",
        "me:1#PASSWORD@host/db",
        "me:PASSWORD@host:port/db",
        "me:PASSWORD@host:65536/db",
        "me:PASSWORD@[::1/db",
        "host/db?password=a&PASSWORD",
    ],
)
def test_a_malformed_url_is_refused_unquoted(rest):
    with pytest.raises(JournalError, match="malformed") as refusal:
        read_url(f"postgresql://{rest.replace('PASSWORD', WRONG_PASSWORD)}")
    assert WRONG_PASSWORD not in str(refusal.value.to_wire())


@pytest.mark.parametrize(
    ("rest", "address"),
    [
        ("me:p%40ss:!$@db.example:65535/orders", "db.example:65535/orders"),
        ("me@one:5432,two:5433/orders?target_session_attrs=read-write", "one:5432,two:5433/orders"),
        ("[::1]:5432/orders?password=a%40b", "[::1]:5432/orders"),
        ("%2Frun%2Fpostgresql/orders", "%2Frun%2Fpostgresql/orders"),
        ("/orders?host=%2Frun%2Fpostgresql", "/orders"),
        ("db_1", "db_1"),
    ],
)
def test_a_sound_url_is_passed_on_whole(rest, address):
    assert read_url(f"postgresql://{rest}") == (f"postgresql://{rest}", address, False)


def test_the_pgbouncer_option_is_not_silently_misread():
    assert read_url("postgresql://host/db?pgbouncer=True") == ("postgresql://host/db", "host/db", True)
    with pytest.raises(JournalError, match="pgbouncer=true"):
        read_url("postgresql://host/db?pgbouncer=yes")
