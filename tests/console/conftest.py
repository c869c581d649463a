import asyncio
import os
import shutil
from contextlib import closing

import pytest
from playwright.async_api import async_playwright

from tests.console import story
from tests.rig import PATIENCE_SECONDS, Rig

_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def played(kafka, postgres, tmp_path_factory):
    """The story's rig, with no worker left. Tests that take it change nothing."""
    with closing(Rig(kafka, postgres, tmp_path_factory.mktemp("story"), partitions=2)) as rig:
        asyncio.run(story.play(rig))
        yield rig


@pytest.fixture
async def page():
    """A tab of headless Chromium. The test fails if a script throws, or if the page breaks its own policy."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on the PATH, or its path in CHROMIUM"
    async with async_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        browser = await playwright.chromium.launch(executable_path=program, args=_OFFLINE, chromium_sandbox=not is_root)
        tab = await browser.new_page()
        tab.set_default_timeout(PATIENCE_SECONDS * 1000)
        faults = []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield tab
        await browser.close()
    assert faults == []
