"""Runs worker.py with the installed command line, and calls it with the installed client."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import onceward


async def call_twice(bootstrap: str) -> None:
    async with onceward.Client("installed", bootstrap=bootstrap) as client:
        for is_repeat in (False, True):
            answer = await client.call("order-1", "charge", {"cents": 5}, command_id="charge-1", timeout=120)
            assert (answer.result, answer.duplicate) == ("receipt for 5", is_repeat), answer


assert Path(onceward.__file__).is_relative_to(sys.prefix), onceward.__file__
for name in onceward.__all__:
    getattr(onceward, name)

program = Path(sys.executable).with_name("onceward")
with subprocess.Popen(
    [program, "dev", "worker:app"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
) as dev:
    try:
        assert dev.stdout is not None
        for line in dev.stdout:
            print(line, end="")
            assert "has stopped" not in line
            if export := re.search(r"ONCEWARD_BOOTSTRAP=(\S+)", line):
                asyncio.run(call_twice(export[1]))
                break
        else:
            sys.exit("`onceward dev` ended without printing its broker.")
    finally:
        dev.terminate()
        dev.communicate()
