"""The console's guards and its answers to bad input, request by request."""

import asyncio
import re
import signal
import time
from contextlib import asynccontextmanager

import httpx
import pytest

from onceward.console import Access, access, charts, pages, sources
from onceward.errors import SetupError
from onceward.inspect import queries
from onceward_journal import open_journal
from tests.console.story import MARKUP, ODD_COMMAND, ODD_SESSION, PRIVATE, TOKEN, charge, console, shop
from tests.rig import eventually
from tests.servers.proxy import Proxy

DOUBT = {"session": "order-hang", "command": "c1"}
DECISION = {"action": "not_applied", "who": "on call", "why": "voided"}
WITH_DATA = [
    ("gates", {}),
    ("session", {"session": "order-succeed"}),
    ("session", {"session": "chat"}),
    ("command", {"session": "order-succeed", "command": "c1"}),
    ("command", {"session": "order-refuse", "command": "c1"}),
    ("command", {"session": ODD_SESSION, "command": ODD_COMMAND}),
]
VIEWS = [("", {}), ("doubts", {}), ("commands", {}), ("search", {"q": ODD_SESSION}), *WITH_DATA]


@asynccontextmanager
async def browser(rig, *arguments, **options):
    async with (
        console(rig, *arguments, **options) as address,
        httpx.AsyncClient(base_url=address, trust_env=False, timeout=90) as http,
    ):
        yield http


async def sign_in(http):
    await http.post("sign-in", data={"token": TOKEN})
    return re.search('name="csrf" value="(.+?)"', (await http.get("gates")).text)[1]


async def filed(rig):
    journal = await open_journal(rig.options["journal"], rig.name, migrate=False)
    try:
        return (await queries.overview(journal)).requests
    finally:
        await journal.close()


async def test_data_is_sent_only_when_asked_for_and_always_as_text(played):
    async with browser(played) as http:
        for view, query in VIEWS:
            hidden, shown = await http.get(view, params=query), await http.get(view, params=query | {"reveal": 1})
            assert (hidden.status_code, PRIVATE in hidden.text) == (200, False)
            assert (PRIVATE in shown.text) == ((view, query) in WITH_DATA)
            assert "<img src=x" not in shown.text
            assert shown.text.replace("\n", "").isprintable()
            assert shown.headers["Content-Security-Policy"].startswith("default-src 'none'")
            assert "unsafe" not in shown.headers["Content-Security-Policy"]


async def test_only_known_host_names_are_answered(played):
    async def statuses(http, *hosts):
        return [(await http.get("icon.svg", headers={"Host": host})).status_code for host in hosts]

    async with browser(played) as http:
        assert await statuses(http, "localhost:9000", "LOCALHOST", "[::1]:1", "127.0.0.1") == [200] * 4
        strangers = ("ops.test", "localhost.ops.test", "127.0.0.1.ops.test", "ops.test@localhost", "localhost:x", "[")
        assert await statuses(http, *strangers, "192.0.2.1") == [421] * 7
        assert played.name not in (await http.get("", headers={"Host": "ops.test"})).text
    async with browser(played, TOKEN, hosts=["Ops.test"]) as http:
        assert await statuses(http, "ops.test:443", "192.0.2.1", "other.test") == [200, 200, 421]


@pytest.mark.parametrize(
    ("listen", "options", "words"),
    [
        ("0.0.0.0:8460", {}, "other machines can reach needs a token"),
        ("[::]:8460", {}, "other machines can reach needs a token"),
        ("ops.test:8460", {}, "other machines can reach needs a token"),
        ("127.0.0.1:8460", {"hosts": ["ops.test"]}, "other machines can reach needs a token"),
        ("127.0.0.1:8460", {"may_resolve": True}, "Resolving from the page needs a token"),
        ("127.0.0.1:8460", {"token": "short"}, "16 characters"),
        ("127.0.0.1:8460", {"token": " " * 20}, "16 characters"),
        ("127.0.0.1:8460", {"token": TOKEN, "hosts": ["*"]}, "one name"),
        (":8460", {}, "HOST:PORT"),
        ("localhost:99999", {}, "HOST:PORT"),
        ("http://localhost:8460", {}, "HOST:PORT"),
    ],
)
def test_an_unsafe_or_unreadable_setting_is_refused(listen, options, words):
    with pytest.raises(SetupError, match=words):
        Access(listen, **options)


async def test_with_a_token_nothing_shows_until_it_is_given(played, monkeypatch):
    async with browser(played, TOKEN) as http:
        assert {(await http.get(view, params=query)).status_code for view, query in VIEWS} == {401}
        for wrong in ("", TOKEN[:-1], "é" * 30):
            assert (await http.post("sign-in", data={"token": wrong})).status_code == 401
        for back, location in [("/gates?reveal=1", "./gates?reveal=1"), ("//ops.test/", "./"), ("/?a\r\nb", "./")]:
            response = await http.post("sign-in", data={"token": TOKEN, "back": back})
            assert response.headers["Location"] == location
        assert TOKEN not in response.headers["Set-Cookie"]
        behind_tls = {"Origin": "https://ops.test", "Sec-Fetch-Site": "same-origin"}
        assert "Secure" in (await http.post("sign-in", data={"token": TOKEN}, headers=behind_tls)).headers["Set-Cookie"]

        csrf, cookies = await sign_in(http), httpx.Cookies(http.cookies)
        assert (await http.post("resolve", params=DOUBT, data=DECISION | {"csrf": csrf})).status_code == 403
        await http.post("sign-out", data={"csrf": csrf})
        http.cookies = cookies
        assert (await http.get("gates")).status_code == 401
        monkeypatch.setattr(access, "VISIT_SECONDS", -1)
        await http.post("sign-in", data={"token": TOKEN})
        assert (await http.get("gates")).status_code == 401


async def test_only_the_pages_own_form_resolves(rig):
    rig.options |= {"journal": f"sqlite:///{rig.folder}/journal.db", "partitions": 1}
    async with rig.worker(shop(rig.name)), rig.client() as client:
        await charge(client, "order-hang", "doubt")

    async def status(http, headers=None, **changes):
        return (await http.post("resolve", params=DOUBT, data=DECISION | changes, headers=headers)).status_code

    async with browser(rig) as http:
        assert await status(http) == 403
    async with browser(rig, TOKEN, may_resolve=True) as http:
        assert await status(http) == 401
        earlier, csrf = await sign_in(http), await sign_in(http)
        assert [await status(http), await status(http, csrf=earlier)] == [403, 403]
        for headers in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
            assert await status(http, headers, csrf=csrf) == 403
        assert (await http.get("resolve", params=DOUBT | DECISION | {"csrf": csrf})).status_code == 405
        for bad in ({"why": " "}, {"action": "maybe"}, {"result": "1"}, {"action": "applied", "result": "{"}):
            assert await status(http, csrf=csrf, **bad) == 400
        assert await filed(rig) == 0

        # No worker is alive, so the decision waits. Sending the form again files no second one.
        assert [await status(http, csrf=csrf), await status(http, csrf=csrf)] == [202, 202]
        assert await status(http, csrf=csrf, action="applied") == 409
        assert await filed(rig) == 1
        assert "is filed, and waits" in (await http.get("command", params=DOUBT)).text


async def test_filters_and_bad_addresses(played, monkeypatch):
    async with browser(played) as http:

        async def rows(query):
            return (await http.get(f"commands?{query}")).text.count('<td class="lead">')

        queries = ("", "kind=input", "disposition=refused", "before=2001-01-01T00:00", "before=9999-01-01T00:00")
        assert [await rows(query) for query in queries] == [6, 1, 1, 0, 6]
        for address, status, words in [
            ("command?session=order-hang&command=c9", 404, "may still be waiting in Kafka"),
            ("session?session=%ff%00", 404, "has no session"),
            ("session", 400, "must be text"),
            (f"search?q={'x' * 300}", 400, "1 to 256 bytes"),
            ("commands?kind=%00", 400, "cannot be a kind"),
            ("commands?before=yesterday", 400, "takes a time"),
            ("commands?limit=-1", 400, "Allowed"),
            (f"?span={MARKUP}", 400, "&lt;img"),
            ("search?q=%00&path=x&self=y", 200, "Nothing found"),
            ("nowhere", 404, "Not Found"),
        ]:
            response = await http.get(address)
            assert (response.status_code, words in response.text) == (status, True), address
        monkeypatch.setattr(pages, "LIMITS", (2, 200))
        assert await rows("") == 2
        assert "Show more" in (await http.get("commands")).text


async def test_a_silent_journal_or_a_dead_broker_is_said_plainly(played, monkeypatch):
    async def says(http, words):
        return words in (await http.get("")).text

    monkeypatch.setattr(sources, "SAMPLE_SECONDS", 0.05)
    with Proxy(played.journal) as journal, Proxy(played.bootstrap) as broker:
        broker.cut()
        async with browser(played, journal=journal.address, bootstrap=broker.address) as http:
            await eventually(lambda: says(http, "Cannot use Kafka"))
            assert await says(http, "Commands in doubt: 2")
            broker.heal()
            await eventually(lambda: says(http, "Sampled by this console"))
            with monkeypatch.context() as outage:
                outage.setattr(sources, "JOURNAL_SECONDS", 0.2)
                journal.blackhole()
                assert await says(http, "JOURNAL_UNAVAILABLE")
                journal.heal()
            await eventually(lambda: says(http, "Commands in doubt: 2"))


async def test_the_command_serves_on_loopback_until_it_is_stopped(played):
    process = played.spawn("console", played.name, "--listen", "127.0.0.1:0", console_token=TOKEN)
    address, port = (
        await eventually(lambda: re.search(r"(http://127.0.0.1:(\d+)/) \(read-only", process.log))
    ).groups()
    async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=90) as http:
        assert await sign_in(http)
    taken, absent = await asyncio.gather(
        played.cli("console", played.name, "--listen", f"127.0.0.1:{port}"),
        played.cli("console", "no-such-app", "--listen", "127.0.0.1:0"),
    )
    assert (taken.returncode, "Cannot listen" in taken.stderr) == (2, True)
    assert (absent.returncode, "does not exist" in absent.stderr) == (2, True)
    await process.stop(signal.SIGINT)
    assert process.log.count("\n") == 1
    assert TOKEN not in process.log


def test_the_lag_line_breaks_where_nothing_was_sampled():
    start = int(time.time()) * 1000
    buckets = [queries.Bucket(at, at + 5000, {}, False) for at in range(start, start + 300_000, 5000)]
    samples = [(start - 1, 10**6), (start, 10), (start + 1, 1100), (start + 10_000, 600), (start + 200_000, 0)]
    chart = charts.lag(buckets, samples, gap_ms=15_000)
    assert chart.top == 1200
    assert [line for line, _ in chart.runs] == ["M0,8.3L5,8.3L25,50.0L30,50.0", "M400,100.0L405,100.0L410,100.0"]
