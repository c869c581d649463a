"""An app for the tests of signals. `TEST_STALL` names where its start-up hangs."""

import asyncio
import logging
import multiprocessing
import os
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

from onceward import App

FOLDER = Path(os.environ["TEST_FOLDER"])

if os.environ.get("TEST_STALL") == "import":
    (FOLDER / "stalled").touch()
    time.sleep(600)


@asynccontextmanager
async def lifespan(app):
    if os.environ.get("TEST_STALL") == "lifespan":
        (FOLDER / "stalled").touch()
        await asyncio.sleep(600)
    yield


app = App(os.environ["TEST_APP"], lifespan=lifespan)


@app.command("work", timeout=600)
async def work(ctx):
    (FOLDER / "began").touch()
    while not (FOLDER / "finish").exists():
        await asyncio.sleep(0.02)


@app.command("fork")
def fork(ctx):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    child.start()
    child.terminate()
    child.join(30)
    status = child.exitcode
    child.kill()
    return status


@app.command("exit")
async def exit_in_a_task(ctx):
    async def parse_arguments():
        sys.exit(3)

    await asyncio.gather(parse_arguments())


@app.command("log")
async def log(ctx):
    for name in (__name__, "shop", "httpx", "httpcore.connection"):
        logging.getLogger(name).info("%s informs", name)
        logging.getLogger(name).warning("%s warns", name)
