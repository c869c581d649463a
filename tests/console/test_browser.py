"""The console as an operator uses it, in headless Chromium."""

import json
import shlex

from onceward.console import sources
from onceward.kafka.group.lag import Lag
from tests.console.story import MARKUP, ODD_COMMAND, ODD_SESSION, PRIVATE, TOKEN, answered, charge, console, shop
from tests.rig import eventually
from tests.servers.proxy import Proxy


async def texts(page, selector):
    return [" ".join(text.split()) for text in await page.locator(selector).all_inner_texts()]


async def follow(page, name, role="link"):
    async with page.expect_navigation():
        # Not the app's own link, whose random name may hold anything.
        await page.locator("nav, main, header form").get_by_role(role, name=name).first.click()


async def test_from_the_overview_to_each_commands_story(played, page, monkeypatch):
    monkeypatch.setattr(sources, "SAMPLE_SECONDS", 0.2)
    lag = Lag(played.name, played.settings())
    behind = sum((await lag.read()).values())
    await lag.close()
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    async with console(played) as address:

        async def shows_lag():
            await page.goto(address)
            return await page.locator("#lag svg .line").count()

        await eventually(shows_lag)
        assert "No worker is alive. Commands in doubt: 2. Held sessions: 1." in await page.inner_text("main .notice")
        tiles = ["Workers 0", f"Lag {behind}", "In doubt 2", "Held sessions 1", "Parked 0", "Open gates 1"]
        assert await texts(page, ".tile") == tiles
        assert await texts(page, "#throughput .legend a") == ["applied 4", "no_op 0", "refused 1", "not_applied 1"]
        assert await page.locator("#throughput rect.refused").is_visible()
        assert await page.locator(".map .unheld").count() == 2

        await follow(page, "not_applied 1")
        await follow(page, "c1")
        assert [heading[:7] for heading in await texts(page, "#timeline h3")] == ["Epoch 1", "Epoch 2"]
        assert await texts(page, "#timeline b") == ["Prefix recorded", "Attempt began", "Settled"]
        assert {"Session order-void", "On the word of reconcile"} <= set(await texts(page, ".facts div"))

        await follow(page, "Overview")
        await follow(page, "Review them")
        async with page.expect_navigation():
            await page.locator("#doubts tr", has_text="order-hang").get_by_role("link", name="c1").click()
        assert await texts(page, "#timeline b") == ["Prefix recorded", "Attempt began", "Still open"]
        assert await page.locator("form[method=post]").count() == 0

        await follow(page, "Doubts")
        await follow(page, "$(x)")
        assert await texts(page, "h1 mark") == ["\\x1b", "\\r\\n\\u202e"]
        pasted = shlex.split(await page.locator("#decide pre").first.inner_text())
        assert pasted[:3] + [json.loads(word) for word in pasted[3:5]] + pasted[5:] == [
            *("onceward", "resolve", played.name, ODD_SESSION, ODD_COMMAND, "--applied", "--quoted")
        ]
        await follow(page, "onerror")
        assert await page.inner_text("h1 .id") == ODD_SESSION.replace("\0", "\\x00")

        await page.get_by_role("searchbox").fill(" order-s ")
        await page.keyboard.press("Enter")
        await follow(page, "order-succeed")
        await follow(page, "c1")
        assert PRIVATE not in await page.content()
        await follow(page, "Show data")
        assert [json.loads(text) for text in await texts(page, "pre")][1]["payload"]["note"] == MARKUP
        assert await page.locator("main img").count() == 0

        await page.set_viewport_size({"width": 360, "height": 700})
        for view in (page.url, address, *(address + view for view in ("doubts", "gates", "commands"))):
            await page.goto(view)
            assert await page.evaluate("document.documentElement.scrollWidth") == 360, view
    assert [each for each in requested if not each.startswith(address)] == []


async def test_signing_in_to_resolve_and_release(rig, page):
    async with rig.worker(shop(rig.name), partitions=1), rig.client() as client:
        await charge(client, ODD_SESSION, "doubt", ODD_COMMAND)
        await charge(client, "order-hold", "hold")
        async with console(rig, TOKEN, may_resolve=True) as address:
            await page.goto(address + "doubts")
            for token in ("not-the-token", TOKEN):
                assert "order-hold" not in await page.content()
                await page.get_by_label("Token").fill(token)
                await follow(page, "Sign in", "button")
            assert await page.evaluate("document.cookie") == ""

            async def decide(button):
                await page.get_by_label("Your name").fill("on call")
                await page.get_by_label("Why").fill(MARKUP)
                await follow(page, button, "button")
                assert await page.inner_text("h1") in ("Done", "Filed")

            await follow(page, "$(x)")
            doubt = page.url
            await page.get_by_label("Applied: the effect").check()
            await page.get_by_label("Result").fill('{"receipt": 7}')
            await decide("Resolve for good")
            answer = await answered(rig, ODD_SESSION, "settled")
            assert answer["command_id"] == ODD_COMMAND
            assert (answer["disposition_kind"], answer["result"]) == ("applied", {"receipt": 7})
            await page.goto(doubt)
            assert {"On the word of operator", "Who on call", f"Why {MARKUP}"} <= set(await texts(page, ".facts div"))

            await follow(page, "Doubts")
            await follow(page, "c1")
            await decide("Release for good")
            assert (await client.call("order-hold", "charge", {"then": ""}, command_id="c2", timeout=90)).result

            await follow(page, "Sign out", "button")
            await page.goto(doubt)
            assert await page.inner_text("h1") == "Sign in"


async def test_a_live_page_follows_an_outage_and_says_when_it_is_stale(played, page):
    async def heading_becomes(text):
        async def look():
            # One refresh at a time, or the fast clock would run out the page's patience with it.
            async with page.expect_event("requestfinished"):
                await page.clock.run_for(5000)
            return await page.inner_text("h1") == text

        await eventually(look)

    async def is_stale():
        await page.clock.run_for(5000)
        return await page.locator("#stale").is_visible()

    await page.clock.install()
    with Proxy(played.journal) as proxy:
        proxy.cut()
        async with console(played, journal=proxy.address, bootstrap=None) as address:
            assert (await page.goto(address)).status == 503
            assert "password" not in await page.content()
            proxy.heal()
            await heading_becomes("Overview")
            assert "--bootstrap" in await page.inner_text("#lag")
            proxy.cut()
            await heading_becomes("The journal cannot be read")
    await eventually(is_stale)
